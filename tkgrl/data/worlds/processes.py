"""Six kinds of process. Each draws its own settings, and gives about `size` events."""

from typing import NamedTuple

import numpy as np

from tkgrl._utils.arrays import Floats, Ints

ROLES = 100  # In `reactions`, an entity is its group times this, plus its role.


class Happenings(NamedTuple):
    """Events in continuous time, in units that are typical of the process."""

    subject: Ints
    relation: Ints
    object: Ints
    time: Floats

    def take(self, rows: np.ndarray) -> "Happenings":
        return Happenings(self.subject[rows], self.relation[rows], self.object[rows], self.time[rows])


def together(*parts: Happenings) -> Happenings:
    subject, relation, object_, time = map(np.concatenate, zip(*parts, strict=True))
    return Happenings(subject, relation, object_, time)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def power_law(size: float, exponent: float) -> Floats:
    """The shares of `size` things, the first the largest."""
    weights = np.arange(1.0, int(size) + 1) ** -exponent
    return weights / weights.sum()


def leanings(rng: np.random.Generator, shares: Floats, concentration: float, count: int) -> Floats:
    """`count` variations on `shares`, which are the narrower the lower the `concentration`."""
    return rng.dirichlet(shares * concentration + 1e-3, count)


def draw(rng: np.random.Generator, table: Floats, rows: Ints) -> Ints:
    """A column of `table` for each of `rows`, by that row's shares."""
    ends = (table.cumsum(axis=1) / table.sum(axis=1, keepdims=True) + np.arange(len(table))[:, None]).ravel()
    return (np.searchsorted(ends, rows + rng.random(len(rows))) - rows * table.shape[1]).clip(
        0, table.shape[1] - 1
    )


def reactions(rng: np.random.Generator, size: int) -> Happenings:
    """Each event may set off more between the same actors, or others of their groups, as in the news."""
    groups = power_law(log_uniform(rng, 15, 200), rng.uniform(0.6, 1.3))
    roles = power_law(log_uniform(rng, 4, ROLES), rng.uniform(0.7, 1.5))
    kinds = power_law(1 if rng.random() < 0.1 else log_uniform(rng, 6, 200), rng.uniform(0.8, 1.5))
    neighbours = leanings(rng, groups, log_uniform(rng, 2, 20), len(groups))
    sequels = leanings(rng, kinds, log_uniform(rng, 1, 15), len(kinds))
    doers, targets = (leanings(rng, roles, log_uniform(rng, 3, 30), len(kinds)) for _ in range(2))
    at_home, answered, repeated = (rng.beta(a, b, len(kinds)) for a, b in ((0.6, 0.7), (1, 1.6), (1.5, 3)))
    lasting = rng.uniform(0.3, 1.3, len(kinds))
    fertility = rng.uniform(0.55, 0.9)
    swaps = rng.uniform(0.1, 0.5)
    span = log_uniform(rng, 100, 600)
    delay, spread = rng.uniform(-0.5, 1.5), rng.uniform(1.1, 2.3)

    count = int(size * (1 - fertility) * 1.4)
    kind = rng.choice(len(kinds), count, p=kinds)
    group = rng.choice(len(groups), count, p=groups)
    other = np.where(rng.random(count) < at_home[kind], group, draw(rng, neighbours, group))
    ends = np.array([group * ROLES + draw(rng, doers, kind), other * ROLES + draw(rng, targets, kind)])
    generations = [Happenings(ends[0], kind, ends[1], rng.uniform(-0.1 * span, span, count))]
    while len((last := generations[-1]).time) and len(generations) < 200:
        children = rng.poisson(fertility * lasting[last.relation] / (lasting @ kinds) * (last.time < span))
        parent = last.take(np.arange(len(children)).repeat(children)[:size])
        turned, same, chance = rng.random((3, len(parent.time)))
        ends = np.where(
            turned < answered[parent.relation],
            [parent.object, parent.subject],
            [parent.subject, parent.object],
        )
        kind = np.where(
            same < repeated[parent.relation], parent.relation, draw(rng, sequels, parent.relation)
        )
        subject = np.where(chance < swaps / 2, ends[0] // ROLES * ROLES + draw(rng, doers, kind), ends[0])
        object_ = np.where(
            chance > 1 - swaps / 2, ends[1] // ROLES * ROLES + draw(rng, targets, kind), ends[1]
        )
        generations.append(
            Happenings(subject, kind, object_, parent.time + rng.lognormal(delay, spread, len(kind)))
        )
    events = together(*generations)
    return events.take((events.time >= 0) & (events.time < span))


def spells(rng: np.random.Generator, size: int) -> Happenings:
    """Facts that hold at each whole time for a while, and may then give way to another: jobs, memberships."""
    kinds = int(log_uniform(rng, 2, 24))
    span = int(log_uniform(rng, 25, 150))
    places = power_law(log_uniform(rng, 20, 1000), rng.uniform(0.4, 1.3))
    lives = np.exp(rng.uniform(-1, rng.uniform(1.5, 4.5), kinds)).clip(1)  # Those of 1 are one-off events.
    regularity = np.exp(rng.uniform(0, 2, kinds))  # The higher, the likelier an old spell is to end.
    goes_on = rng.beta(1, 0.8, kinds)
    comes_back = rng.uniform(0, 0.3) * (rng.random() < 0.5)
    overlaps = rng.beta(0.7, 0.5, kinds)  # In the step of a move, both the old and the new fact may hold.
    count = int(size * 0.8 / lives.clip(max=span / 4).mean()) + 1
    people = max(int(count * rng.uniform(0.3, 1)), 1)
    subject = rng.integers(people, size=count)
    kind = rng.integers(kinds, size=count)
    start = ((span + 5) * rng.random(count) ** rng.uniform(0.25, 1)).astype(int) - 5
    # Some kinds tie a person to one other, and some give each place a crowd.
    crowds = np.where(rng.random(kinds) < 0.25, people, 1)
    first = place = rng.choice(len(places), count, p=places) * people + rng.integers(crowds[kind])
    parts = []
    while len(start):
        length = 1 + rng.negative_binomial(regularity[kind], 1 / (1 + (lives - 1) / regularity)[kind])
        rows = np.arange(len(start)).repeat(length := length.clip(max=span - start))
        time = start[rows] + np.arange(len(rows)) - (length.cumsum() - length)[rows]
        parts.append(
            Happenings(subject[rows], kind[rows], people + (place * 3 + kind % 3)[rows], time.astype(float))
        )
        gap = np.where(rng.random(len(start)) < overlaps[kind], -1, rng.geometric(0.7, len(start)) - 1)
        start = start + (length + gap).clip(1)
        going = (start < span) & (rng.random(len(start)) < goes_on[kind])
        subject, kind, start, first = subject[going], kind[going], start[going], first[going]
        place = np.where(
            rng.random(len(start)) < comes_back,
            first,
            rng.choice(len(places), len(start), p=places) * people + rng.integers(crowds[kind]),
        )
    events = together(*parts)
    return events.take(events.time >= 0)


def messages(rng: np.random.Generator, size: int) -> Happenings:
    """Senders write in bursts to their usual circles, are answered, and may send themselves a copy."""
    people = power_law(log_uniform(rng, 12, 1500), rng.uniform(0.4, 1.2))
    count = len(people)
    span = log_uniform(rng, 100, 600)
    kinds = int(log_uniform(rng, 1, 4))
    teams = leanings(rng, people**0.5 / (people**0.5).sum(), log_uniform(rng, 3, 40), count // 12)
    # Each sender has some circles, each of a few members and in use around its own time.
    circles = int(log_uniform(rng, 3, 30))
    reach = log_uniform(rng, 1.05, 4)
    owner = np.arange(count).repeat(circles)
    sizes = rng.geometric(1 / reach, len(owner))
    members = draw(rng, teams, owner.repeat(sizes) % len(teams))
    weights = people[owner] * rng.gamma(0.5, size=len(owner))
    circle = rng.choice(len(owner), int(size / reach / 3) + 1, p=weights / weights.sum())
    time = rng.uniform(0, span, len(owner))[circle] + rng.laplace(
        0, span * log_uniform(rng, 0.03, 1), len(circle)
    )
    bursts = np.arange(len(circle)).repeat(rng.geometric(rng.uniform(0.4, 0.95), len(circle)))
    circle = circle[bursts]
    time = time[bursts] % span + rng.lognormal(-3, 2, len(bursts))

    rows = np.arange(len(circle)).repeat(sizes[circle])
    place = np.arange(len(rows)) - (sizes[circle].cumsum() - sizes[circle])[rows]
    recipient = members[(sizes.cumsum() - sizes)[circle[rows]] + place]
    sent = Happenings(owner[circle[rows]], rng.integers(kinds, size=len(rows)), recipient, time[rows])
    to_self = rng.beta(0.3, 2, count) * (rng.random() < 0.7)
    kept = sent.take((place == 0) & (rng.random(len(rows)) < to_self[sent.subject]))
    parts = [sent, kept._replace(object=kept.subject)]
    answers = rng.beta(1, log_uniform(rng, 1, 8), count)
    while len(sent.time):
        sent = sent.take(rng.random(len(sent.time)) < 0.8 * answers[sent.object])
        sent = Happenings(
            sent.object, sent.relation, sent.subject, sent.time + rng.lognormal(-3, 2, len(sent.time))
        )
        parts.append(sent)
    events = together(*parts)
    return events.take(events.time < span)


def leagues(rng: np.random.Generator, size: int) -> Happenings:
    """Round robins in seasons, after each of which some teams change places."""
    divisions = rng.integers(2, 14)
    teams = 2 * rng.integers(2, 11)
    legs = int(rng.integers(1, 3))
    members = np.arange(divisions * teams).reshape(divisions, teams)
    rounds = (teams - 1) * legs
    seats = np.column_stack(
        [
            np.zeros(teams - 1, dtype=int),
            1 + (np.arange(teams - 1)[:, None] + np.arange(teams - 1)) % (teams - 1),
        ]
    )
    movers = rng.integers(0, 2 * divisions)
    pause = rng.uniform(1.1, 3)
    jitter = rng.uniform(0, 0.9)
    parts = []
    for season in range(min(int(size / (divisions * rounds * teams / 2)) + 3, 300)):
        order = np.tile(rng.permuted(members, axis=1)[:, seats[rng.permutation(teams - 1)]], (1, legs, 1))
        home = order[..., : teams // 2]
        away = order[..., : teams // 2 - 1 : -1]
        division, round_, _ = np.indices(home.shape).reshape(3, -1)
        ends = np.where(round_ % 2 == 0, [home.ravel(), away.ravel()], [away.ravel(), home.ravel()])
        parts.append(
            Happenings(
                ends[0],
                division,
                ends[1],
                season * rounds * pause + round_ + jitter * rng.random(len(round_)),
            )
        )
        moving = rng.choice(members.size, movers, replace=False)
        members.flat[moving] = members.flat[np.roll(moving, 1)]
    return together(*parts)


def market(rng: np.random.Generator, size: int) -> Happenings:
    """Buyers with tastes and habits, and goods that come into fashion. In some, nothing is bought twice."""
    buyers = power_law(size / log_uniform(rng, 4, 150), rng.uniform(0.2, 1))
    goods = power_law(log_uniform(rng, 20, 2000), rng.uniform(0.5, 1.3))
    span = log_uniform(rng, 60, 500)
    basket = rng.uniform(1, 5)
    kinds = int(log_uniform(rng, 1, 15))
    tastes = leanings(rng, goods, log_uniform(rng, 5, 300), 12)
    periods = 25
    age = (np.arange(periods)[:, None] + 0.5) / periods - rng.uniform(-0.5, 1, len(goods))
    fashion = (age > 0) * (0.05 + np.exp(-age.clip(0) / log_uniform(rng, 0.03, 3))) + 1e-4
    visits = int(size / basket)
    rows = np.arange(visits).repeat(rng.geometric(1 / basket, visits))
    buyer = rng.choice(len(buyers), visits, p=buyers)[rows]
    time = np.sort(rng.uniform(0, span, visits))[rows]
    choice = (tastes[:, None] * fashion).reshape(-1, len(goods))
    good = draw(rng, choice, buyer % len(tastes) * periods + (time / span * periods).astype(int))
    order = np.argsort(buyer, kind="stable")
    if once := rng.random() < 0.3:
        order = np.unique(buyer * len(goods) + good, return_index=True)[1]
    else:
        good[order] = good[order][_habits(rng, buyer[order])]
    kind = draw(rng, leanings(rng, power_law(kinds, 0.7), 10 if once else 0.3, len(goods)), good)
    return Happenings(buyer, kind, len(buyers) + good, time).take(order)


def _habits(rng: np.random.Generator, buyers: Ints) -> Ints:
    """For each purchase of the sorted `buyers`, the earlier one that it repeats, or else itself."""
    rows = np.arange(len(buyers))
    earlier = rows - rng.geometric(log_uniform(rng, 0.03, 0.7), len(rows))
    repeats = (earlier >= np.searchsorted(buyers, buyers)) & (rng.random(len(rows)) < rng.uniform(0.1, 0.9))
    source = np.where(repeats, earlier, rows)
    while (source != source[source]).any():
        source = source[source]
    return source


def arrivals(rng: np.random.Generator, size: int) -> Happenings:
    """Each newcomer links once to a few earlier ones: recent ones, or those that others have linked to."""
    links = rng.uniform(1.5, 8)
    span = log_uniform(rng, 20, 300)
    kinds = int(log_uniform(rng, 1, 5))
    count = int(size / links)
    subject = np.arange(1, count).repeat(rng.geometric(1 / links, count - 1))
    rows = np.arange(len(subject))
    memory = log_uniform(rng, 0.02, 0.5)
    object_ = (subject * np.exp(-rng.exponential(memory, len(rows)))).astype(int)
    copied = (np.searchsorted(subject, subject) * np.exp(-rng.exponential(memory, len(rows)))).astype(int)
    source = np.where(rng.random(len(rows)) < rng.uniform(0.3, 0.85), copied, rows)
    while (source != source[source]).any():
        source = source[source]
    time = span * (subject / count) ** rng.uniform(0.3, 1)
    return Happenings(subject, rng.integers(kinds, size=len(rows)), object_[source], time)
