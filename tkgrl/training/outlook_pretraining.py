"""Pretraining the networks behind an outlook's chances, on tables and on synthetic graphs."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Ints, items_of, unique_rows
from tkgrl._utils.progress import bar
from tkgrl.data.columns import ENDS, RELATION, STEP, SUBJECT, SUBJECT_RELATION, TRIPLE
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.timeline import DAY
from tkgrl.data.worlds.rhythmic_graphs import rhythmic_facts
from tkgrl.outlooks.edges import edges_for
from tkgrl.outlooks.pasts import Part, Pasts, Reading
from tkgrl.outlooks.rates import PartsNetwork, RateNetworks, usual_answers, usual_further_rows
from tkgrl.training.small_networks import LEARNT_SHARE, train_network

_STRETCHES, _ORIGINS_A_STRETCH, _ORIGINS_A_WORLD = 12, 80, 10
_DRAWS = 128  # At an origin.
_MOST_WINDOWS = 2000  # In a stretch. A shorter window is not learnt from.
_FEWEST_FACTS = 10

# The columns of the inputs of all parts, and then what a loss needs.
_Examples = tuple[torch.Tensor, torch.Tensor]


def pretrained_for_events(
    tables: Sequence[Dataset], worlds: int, updates: int, rng: np.random.Generator
) -> nn.Module:
    networks, examples = RateNetworks(), list[tuple[_Examples, _Examples]]()
    with bar("reading", len(tables) + worlds, " tables") as shown:
        for table in [*tables, *[None] * worlds]:
            readings = _of_world(rng) if table is None else _of_table(table, rng)
            examples += [
                (_query_examples(networks, reading, rng), _triple_examples(networks, reading, rng))
                for reading in readings
            ]
            shown.update()
    of_queries, of_triples = zip(*examples, strict=True)
    _train(networks.of_queries, of_queries, _query_loss, updates)
    _train(networks.of_triples, of_triples, _triple_loss, updates)
    return networks


def _of_table(data: Dataset, rng: np.random.Generator) -> Iterator[Reading]:
    """Some stretches start part of the way in, and some have only part of the subjects."""
    end = int(LEARNT_SHARE * data.forecast_step)
    for number in range(_STRETCHES):
        start, share = rng.uniform(0, 0.6) * end * (number % 2), 0.1 ** (rng.random() * (number % 4 > 1))
        facts = data.facts[(rng.random(data.num_entities) < share)[data.facts[:, SUBJECT]]]
        facts = facts[(start <= facts[:, STEP]) & (facts[:, STEP] < end)]
        yield from _readings(facts, data.timeline.step_minutes, None, _ORIGINS_A_STRETCH, rng)


def _of_world(rng: np.random.Generator) -> Iterator[Reading]:
    facts, window = rhythmic_facts(rng)
    yield from _readings(facts, DAY if rng.random() < 0.9 else None, window, _ORIGINS_A_WORLD, rng)


def _readings(
    facts: Ints, step_minutes: float | None, window: int | None, count: int, rng: np.random.Generator
) -> Iterator[Reading]:
    """Each is for one length of window, which is near to any `window`, and ends within `facts`."""
    if len(facts) < _FEWEST_FACTS:
        return
    pasts = Pasts(
        History.of(facts, int(facts[:, ENDS].max()) + 1, int(facts[:, RELATION].max()) + 1), step_minutes
    )
    first, end = int(facts[:, STEP].min()), int(facts[:, STEP].max()) + 1
    edges = edges_for(end - first, step_minutes)
    edges = edges[(edges * _MOST_WINDOWS >= end - first) & (3 * edges <= end - first)]
    weights = np.exp(-np.abs(np.log(edges / (window or (end - first) / 50))) / (1 if window else 2))
    for length in rng.choice(edges, count, p=weights / weights.sum()).tolist() if len(edges) else ():
        start = first + 1 + int(rng.random() ** rng.choice([0.6, 2], p=[0.8, 0.2]) * (end - length - first))
        yield Reading(pasts, start, np.array([length]))


def _earlier_facts(reading: Reading, rng: np.random.Generator) -> Ints:
    """Drawn by the past alone, so that the sample is unbiased. Their ages are of every order."""
    known, length = reading.pasts.known, int(reading.edges[0])
    count = known.between(0, reading.start).stop
    latest = int(known.steps[count - 1])
    ages = length * ((latest - known.steps[0]) / length + 2) ** rng.uniform(0, 1.3, _DRAWS) - length
    return known.facts[rng.integers(np.searchsorted(known.steps, latest - ages), count)]


def _query_examples(networks: RateNetworks, reading: Reading, rng: np.random.Generator) -> _Examples:
    pasts, start = reading.pasts, reading.start
    directed = with_inverses(_earlier_facts(reading, rng), pasts.relations)
    queries = rng.permutation(directed[:, SUBJECT_RELATION])[:_DRAWS]
    queries[::3, RELATION] = np.roll(queries[::3, RELATION], 1)  # Mostly ones that have had no answer.
    queries = unique_rows(queries)[0]
    entries = pasts.entries["query"]
    owner, items = items_of(*entries.places(pasts.query_codes(*queries.T), start, start + reading.edges[0]))
    previous = entries.steps[items] - pasts.gaps["query"][items]
    parts = reading.of_queries(queries)
    counts = (
        np.bincount(owner, previous < since, len(queries)) for since in (start, 0)
    )  # All, and new ones.
    columns = usual_answers(parts)[:, 0], *map(torch.from_numpy, counts)
    return _inputs(networks.of_queries, parts), torch.stack([each.float() for each in columns], dim=1)


def _triple_examples(networks: RateNetworks, reading: Reading, rng: np.random.Generator) -> _Examples:
    """A few are first-time events that happened. Those teach only how many rows such an event has."""
    known, start, end = reading.pasts.known, reading.start, reading.start + int(reading.edges[0])
    later = known.between(start, end)
    first_times = rng.permutation(
        np.unique(known.numbers[later][known.first_step[known.numbers[later]] >= start])
    )
    earlier = _earlier_facts(reading, rng)[:, TRIPLE]
    triples = unique_rows(np.vstack([earlier, known.triples[first_times[: _DRAWS // 16]]]))[0]
    owner, items = items_of(*known.entries.places(known.codes(triples), start, end))
    parts = reading.of_triples(triples)
    rows = np.bincount(owner, known.entries.counts[items], len(triples))
    columns = usual_further_rows(parts)[:, 0], *map(torch.from_numpy, (rows, parts["triple"].is_known))
    return _inputs(networks.of_triples, parts), torch.stack([each.float() for each in columns], dim=1)


def _inputs(network: PartsNetwork, parts: Mapping[str, Part]) -> torch.Tensor:
    return torch.cat([parts[name].inputs[parts[name].of_event, 0] for name in network.parts], dim=1).half()


def _poisson_loss(log_factor: torch.Tensor, usual: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    """Weighted by the usual count, or else a few busy ones would be all that matters."""
    return (usual * log_factor.exp() - count * log_factor) / (1 + usual) ** 0.8


def _query_loss(outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return _poisson_loss(outputs, wanted[:, :1], wanted[:, 1:]).mean()


def _triple_loss(outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    usual, rows, is_repeat = wanted.T
    happened = (rows > 0).float()
    again = nn.functional.binary_cross_entropy_with_logits(outputs[:, 0], happened, is_repeat)
    return again + 0.1 * (happened * _poisson_loss(outputs[:, 1], usual, rows - happened)).mean()


def _train(
    network: PartsNetwork,
    examples: Sequence[_Examples],
    loss_of: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    updates: int,
) -> None:
    inputs, wanted = map(torch.cat, zip(*examples, strict=True))
    layers = [layer for layer in network.parts.values() if isinstance(layer, nn.Linear)]

    def loss(rows: torch.Tensor) -> torch.Tensor:
        weight, bias = (
            torch.cat([layer.weight for layer in layers], dim=1),
            sum(layer.bias for layer in layers),
        )
        return loss_of(network(inputs[rows].float() @ weight.T + bias)[0], wanted[rows])

    train_network(network, loss, len(inputs), updates)
