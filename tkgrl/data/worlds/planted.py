"""A synthetic benchmark in which each forecast follows from one chain of earlier facts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, as_list, quoted
from tkgrl.data.dataset import Dataset
from tkgrl.data.splitting import split_facts
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary

_OTHER_RELATIONS = 8


@dataclass(frozen=True)
class PlantedGraph:
    """What `plant_rules` returns.

    Attributes:
        dataset: The graph, split by time.
        chains: For the name of each rule's relation, [chains, hops + 1, 4]: the facts of each chain in order,
            and then the fact that follows from it. They are in the dataset's ids.
    """

    dataset: Dataset
    chains: dict[str, Ints]


def plant_rules(
    hops: int | Sequence[int] = (2, 3, 4),
    *,
    chains: int = 600,
    entities: int = 1000,
    steps: int = 300,
    noise: int = 3,
    hub_share: float = 0.2,
    hub_facts: int = 200,
    lag: tuple[int, int] = (1, 3),
    new_share: float = 0.0,
    seed: int = 0,
) -> PlantedGraph:
    """Generate a graph with rules of the form "a to b, then b to c, ... is followed by a to the last".

    The rule of 3 hops has the relations `3 hops, step 1` to `3 hops, step 3`, and gives `3 hops, result`.
    Every other fact is random.

    Args:
        hops: The length of each rule.
        chains: How often each rule applies.
        entities: How many there are from the start.
        steps: The period in which chains start.
        noise: The other facts that each entity of a chain has while it unfolds.
        hub_share: The share of chains in which an entity after the first is a hub.
        hub_facts: The facts that a hub has after the chain's, and before its result.
        lag: The fewest and the most steps from one fact of a chain to the next.
        new_share: The share of chains whose entities have never appeared before.
        seed: The seed of every random choice.
    """
    lengths = sorted(set(as_list("hops", hops, int)))
    _check(lengths, lag, hub_share=hub_share, new_share=new_share)
    limits.check_count("entities", entities, 2 * limits.HOPS, limits.ENTITIES)
    limits.check_count("steps", steps, 3, limits.STEPS // 2)
    limits.check_count("seed", seed, 0, 2**32 - 1)
    for name, count, least in (("chains", chains, 3), ("noise", noise, 0), ("hub_facts", hub_facts, 0)):
        limits.check_count(name, count, least, limits.ROWS)
    size = sum(chains * ((length + 1) * (1 + noise) + hub_share * hub_facts) for length in lengths)
    if size > limits.ROWS:
        raise UserError(
            f"That would be about {size:,.0f} facts; the limit is {limits.ROWS:,}. Give fewer chains."
        )

    rng = np.random.default_rng(seed)
    relations = [f"other {number}" for number in range(1, _OTHER_RELATIONS + 1)]
    planted, parts, named = {}, [], entities
    for length in lengths:
        stops = np.array([rng.choice(entities, length + 1, replace=False) for _ in range(chains)])
        is_new = rng.random(chains) < new_share
        stops[is_new] = named + np.arange(stops[is_new].size).reshape(-1, length + 1)
        named += stops[is_new].size
        lags = rng.integers(lag[0], lag[1] + 1, (chains, length + 1))
        # A step passes before the result, so that a hub's facts fit in between.
        lags[:, -1] += 1
        lags[:, 0] = rng.integers(steps, size=chains)
        times = lags.cumsum(axis=1)
        chain = _chains(stops, len(relations), times)
        relations += [*(f"{length} hops, step {n}" for n in range(1, length + 1)), f"{length} hops, result"]
        planted[relations[-1]] = chain

        starts, ends = (np.broadcast_to(times[:, [place]], stops.shape) for place in (0, -1))
        rows = np.flatnonzero(rng.random(chains) < hub_share)
        hubs = stops[rows, rng.integers(1, max(length, 2), size=len(rows))]
        parts += [
            chain.reshape(-1, 4),
            _others(stops.ravel(), starts.ravel(), ends.ravel(), noise, entities, rng),
            _others(hubs, times[rows, -2] + 1, times[rows, -1], hub_facts, entities, rng),
        ]

    # No id tells when an entity first appears.
    ids = rng.permutation(named)
    facts = np.concatenate(parts)
    for table in (facts, *planted.values()):
        table[..., [0, 2]] = ids[table[..., [0, 2]]]
    (train, valid, test), _ = split_facts(facts, Timeline(), None)
    width = len(str(named - 1))
    names = (
        Vocabulary("entity", (f"entity {n:0{width}}" for n in range(named))),
        Vocabulary("relation", relations),
    )
    return PlantedGraph(Dataset("planted", *names, Timeline(), train, valid, test, synthetic=True), planted)


def _check(lengths: list[int], lag: tuple[int, int], **shares: float) -> None:
    if not lengths:
        raise UserError("hops must give the length of at least one rule.")
    for length in lengths:
        limits.check_count("hops", length, 1, limits.HOPS)
    if not isinstance(lag, Sequence) or len(lag) != 2:
        raise UserError(f"lag must be the fewest and the most steps, such as (1, 3), not {quoted(lag)}.")
    limits.check_count("The shortest lag", lag[0], 0, limits.STEPS // (4 * limits.HOPS))
    limits.check_count("The longest lag", lag[1], lag[0], limits.STEPS // (4 * limits.HOPS))
    for name, share in shares.items():
        if not (isinstance(share, int | float) and 0 <= share <= 1):
            raise UserError(f"{name} must be from 0 to 1, not {quoted(share)}.")


def _chains(stops: Ints, first_relation: int, times: Ints) -> Ints:
    """[chains, hops + 1, 4]: a fact from each of `stops` to the next, and one from the first to the last."""
    subjects = np.column_stack([stops[:, :-1], stops[:, 0]])
    objects = np.column_stack([stops[:, 1:], stops[:, -1]])
    relations = np.broadcast_to(first_relation + np.arange(stops.shape[1]), stops.shape)
    return np.stack([subjects, relations, objects, times], axis=2)


def _others(
    owners: Ints, starts: Ints, ends: Ints, count: int, entities: int, rng: np.random.Generator
) -> Ints:
    """`count` random facts of each of `owners`, as subject or object, from its start to before its end."""
    owners, starts, ends = (column.repeat(count) for column in (owners, starts, ends))
    partners = rng.integers(entities - 1, size=len(owners))
    partners += partners >= owners
    acts = rng.random(len(owners)) < 0.5
    subjects, objects = np.where(acts, [owners, partners], [partners, owners])
    relations = rng.integers(_OTHER_RELATIONS, size=len(owners))
    return np.column_stack([subjects, relations, objects, rng.integers(starts, ends)])
