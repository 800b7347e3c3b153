"""A synthetic world: one process, with rules, seasons and turnover laid over it."""

import numpy as np

from tkgrl._utils.arrays import unique_rows
from tkgrl.data.dataset import Dataset
from tkgrl.data.splitting import split_facts
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.data.worlds.processes import (
    ROLES,
    Happenings,
    arrivals,
    leagues,
    log_uniform,
    market,
    messages,
    reactions,
    spells,
    together,
)

# World n has the process at n in this cycle.
PROCESSES = (
    reactions,
    spells,
    reactions,
    market,
    reactions,
    leagues,
    reactions,
    spells,
    reactions,
    arrivals,
    reactions,
    market,
    messages,
    reactions,
    spells,
    messages,
)


def generate_world(number: int, seed: int = 0, size: int = 30_000) -> Dataset:
    """The world of that `number` under `seed`, with about `size` facts."""
    rng = np.random.default_rng([seed, number])
    process = PROCESSES[number % len(PROCESSES)]
    events, steps_a_unit = process(rng, size), 1.0
    if process is reactions:
        events = with_turnover(rng, with_seasons(rng, with_echoes(rng, with_rules(rng, events))))
    elif process is market:
        events = with_seasons(rng, events)
    elif process is spells and rng.random() < 0.5:
        events = with_twins(rng, events)
    if process is messages:
        steps_a_unit = log_uniform(rng, 1, 20_000)
    else:
        events = events.take(events.subject != events.object)
        steps_a_unit = log_uniform(rng, 0.15, 100) if process is not spells and rng.random() < 0.45 else 1.0
    copied = process is messages and rng.random() < 0.6
    events = with_copies(rng, events) if copied else events
    events = events.take(np.argsort(events.time, kind="stable")[: 2 * size])

    entities, ends = np.unique([events.subject, events.object], return_inverse=True)
    relations, kinds = np.unique(events.relation, return_inverse=True)
    steps = (events.time * steps_a_unit).astype(np.int64)
    subjects, objects = ends.reshape(2, -1)
    facts = np.column_stack([subjects, kinds, objects, steps - steps.min()])
    names = [f"entity {entity}" for entity in entities]
    if process is reactions and rng.random() < 0.75:
        parts = (divmod(entity, ROLES) for entity in entities.tolist())
        names = [f"role {role} (group {group})" if role else f"group {group}" for group, role in parts]
    (train, valid, test), _ = split_facts(
        unique_rows(facts)[0] if not copied and rng.random() < 0.6 else facts, Timeline(), None
    )
    vocabularies = Vocabulary("entity", names), Vocabulary("relation", (f"kind {kind}" for kind in relations))
    return Dataset(
        f"{process.__name__}-{number}", *vocabularies, Timeline(), train, valid, test, synthetic=True
    )


def followed(events: Happenings, first: np.ndarray, second: np.ndarray) -> Happenings:
    """For each `first` event a to b, one from a to the object of b's latest `second` event before it."""
    starts, onward = events.take(first), events.take(second)
    width = events.time.max() + 1
    onward = onward.take(np.argsort(onward.subject * width + onward.time))
    latest = np.searchsorted(onward.subject * width + onward.time, starts.object * width + starts.time) - 1
    matched = np.flatnonzero(latest >= 0)
    matched = matched[onward.subject[latest[matched]] == starts.object[matched]]
    return starts.take(matched)._replace(object=onward.object[latest[matched]])


def with_rules(rng: np.random.Generator, events: Happenings) -> Happenings:
    """Partners' partners meet: by chance, and by a few rules of the form "r1, then r2, leads to r3"."""
    count, parts = len(events.time), [events]
    parts.append(followed(events, rng.random(count) < rng.uniform(0.02, 0.2), rng.random(count) < 0.3))
    for _ in range(rng.integers(5)):
        first, second, result = rng.choice(events.relation, 3)
        holds = (events.relation == first) & (rng.random(count) < rng.uniform(0.2, 0.9))
        ruled = followed(events, holds, events.relation == second)
        parts.append(ruled._replace(relation=np.full(len(ruled.time), result)))
    later = (
        part._replace(time=part.time + rng.lognormal(rng.uniform(0, 1), 0.6, len(part.time)))
        for part in parts[1:]
    )
    whole = together(events, *later)
    return whole.take(whole.time <= events.time.max())


def with_echoes(rng: np.random.Generator, events: Happenings) -> Happenings:
    """Some relations are also reported from the other side, as a meeting is, or a visit and its hosting."""
    kinds = events.relation.max() + 1
    mirror = np.where(rng.random(kinds) < 0.5, np.arange(kinds), kinds + np.arange(kinds))
    share = rng.uniform(0.5, 1, kinds) * (rng.random(kinds) < rng.uniform(0, 0.3))
    echoed = events.take(rng.random(len(events.time)) < share[events.relation])
    return together(events, Happenings(echoed.object, mirror[echoed.relation], echoed.subject, echoed.time))


def with_twins(rng: np.random.Generator, events: Happenings) -> Happenings:
    """Some relations hold both ways, as a marriage does, and some imply a second one."""
    kinds = events.relation.max() + 1
    mutual, implying = (events.take((rng.random(kinds) < 0.15)[events.relation]) for _ in range(2))
    return together(
        events,
        mutual._replace(subject=mutual.object, object=mutual.subject),
        implying._replace(relation=kinds + implying.relation),
    )


def with_copies(rng: np.random.Generator, events: Happenings) -> Happenings:
    """Some subjects' events are on record several times, as in merged archives."""
    usual = rng.gamma(0.7, log_uniform(rng, 0.3, 4), events.subject.max() + 1)
    return events.take(np.arange(len(events.time)).repeat(1 + rng.poisson(usual[events.subject])))


def with_seasons(rng: np.random.Generator, events: Happenings) -> Happenings:
    """Activity rises and falls in a cycle, in which each subject may have a phase of its own."""
    phases = rng.random(events.subject.max() + 1)
    if rng.random() >= 0.4:
        phases[:] = 0
    wave = np.sin(2 * np.pi * (events.time / log_uniform(rng, 5, 100) + phases[events.subject]))
    return events.take(rng.random(len(wave)) > rng.uniform(0, 0.35) * (1 + wave))


def with_turnover(rng: np.random.Generator, events: Happenings) -> Happenings:
    """Some entities enter late, and some leave early."""
    count = max(events.subject.max(), events.object.max()) + 1
    span = events.time.max()
    enters, leaves = span * rng.random((2, count)) * (rng.random((2, count)) < rng.uniform(0, 0.3))
    present = [
        (enters[end] <= events.time) & (events.time <= span - leaves[end])
        for end in (events.subject, events.object)
    ]
    return events.take(present[0] & present[1])
