"""What the networks read of the past: that of an event, of its names, and of the whole table."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from tkgrl._utils.arrays import Bools, Ints, items_of
from tkgrl.data.columns import ENDS, OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.graph.history import History
from tkgrl.outlooks.looking_back import CYCLES, HALF_LIVES, LookingBack
from tkgrl.outlooks.occurrences import NEVER, Entries, Occurrences

LIVES = len(HALF_LIVES)
USUAL = 3  # The place of the half-life that the others are set against.
LEAST_RATE = 1e-5  # A window.
# A repeat's gap, as a share of its triple's mean gap until then, is sorted between these.
_GAP_BOUNDS = np.array([1 / 64, 1 / 16, 1 / 4, 0.7, 1.5, 4, 16])
_GAP_KINDS = len(_GAP_BOUNDS) + 3  # And first and second occurrences.
_COMMON = LIVES + 3 + 3 * CYCLES
# How many numbers each part gives.
WIDTHS = {
    "triple": _COMMON + LIVES + 2,
    "query": _COMMON + LIVES,
    "pair": _COMMON,
    "entity": _COMMON,
    "relation": _COMMON,
    "table": _COMMON + 2 * CYCLES + 1 + _GAP_KINDS,
}


class Pasts:
    """The distinct facts of `history`, by each part. A query is an entity and a directed relation."""

    def __init__(self, history: History, step_minutes: float | None) -> None:
        self.step_minutes, self.known = step_minutes, Occurrences(history)
        self.entities, self.relations = history.num_entities, history.num_relations
        self.row_steps = np.ascontiguousarray(history.facts()[:, STEP])
        facts, gaps = self.known.by_triple, self.known.gaps
        steps, relations = facts[:, STEP], facts[:, RELATION]
        starts, twice = np.append(facts[:, SUBJECT], facts[:, OBJECT]), np.tile(steps, 2)
        queries = self.query_codes(starts, np.append(relations, relations + self.relations))
        self.entries = {
            "triple": self.known.entries,
            "query": Entries(queries, twice, merge=False),
            "pair": Entries(self.pair_codes(facts), steps),
            "entity": Entries(starts, twice),
            "relation": Entries(relations, steps),
            "table": Entries(np.zeros_like(steps), steps),
        }
        rows = self.known.entries
        # The first step in which some triple has several rows.
        self.first_duplicate = int(rows.steps[rows.counts > 1].min(initial=NEVER))
        # For each entry, the steps since its own triple last occurred.
        self.gaps = {"triple": gaps, "query": np.tile(gaps, 2)[self.entries["query"].source]}
        # [steps, _GAP_KINDS]. It tells a table of bursts from a steady one, and from a punctual one.
        table = self.entries["table"]
        cells = np.searchsorted(table.steps, steps) * _GAP_KINDS + _gap_kinds(self.known)
        self.gap_kinds = np.bincount(cells, minlength=len(table.steps) * _GAP_KINDS).reshape(-1, _GAP_KINDS)

    def query_codes(self, entities: Ints, relations: Ints) -> Ints:
        return entities * 2 * self.relations + relations

    def pair_codes(self, triples: Ints) -> Ints:
        ends = triples[:, ENDS]
        return ends.min(axis=1) * self.entities + ends.max(axis=1)


def _gap_kinds(known: Occurrences) -> Ints:
    """For each of its entries."""
    entries = known.entries
    earlier = np.arange(len(entries.steps)) - np.searchsorted(entries.number, entries.number)
    span = entries.steps - known.gaps - known.first_step[entries.number]
    shares = known.gaps * (earlier - 1) / span.clip(1)
    return np.where(earlier < 2, earlier, 2 + np.searchsorted(_GAP_BOUNDS, shares))


class Part(NamedTuple):
    """One part of some events. Each distinct one is read once, and `of_event` points to it."""

    inputs: torch.Tensor  # [distinct, edges, width]
    of_event: torch.Tensor
    rate: torch.Tensor  # [distinct, edges, LIVES]: distinct events a window.
    rows_each: torch.Tensor  # [distinct, edges]: the rows of a triple in a window in which it has any.
    is_known: Bools  # For each event, whether its part has a past.


class Reading:
    """`pasts` before the step `start`, which must have some, for windows of the lengths `edges`."""

    def __init__(self, pasts: Pasts, start: int, edges: Ints) -> None:
        self.pasts, self.start, self.edges = pasts, start, edges
        earlier = pasts.row_steps[: np.searchsorted(pasts.row_steps, start)]
        self._back = LookingBack(earlier, start, edges, pasts.step_minutes)
        self._lengths = torch.tensor(edges, dtype=torch.float32)
        self._trust, self._has_cycle = map(torch.from_numpy, (self._back.trust, self._back.has_cycle))
        self.table = self.part("table", np.zeros(1, dtype=np.int64))

    def part(self, name: str, codes: Ints) -> Part:
        entries, back, edges = self.pasts.entries[name], self._back, len(self.edges)
        distinct, of_event = np.unique(codes, return_inverse=True)
        firsts, ends = entries.places(distinct, 0, self.start)
        is_known, items = firsts < ends, items_of(firsts, ends)[1]
        bins, offsets = (
            back.bins(entries.steps[items]),
            torch.from_numpy((ends - firsts).cumsum() - ends + firsts),
        )
        counts = torch.from_numpy(entries.counts[items]).float()

        def summed(table: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
            sums = embedding_bag(bins, table.flatten(1), offsets, mode="sum", per_sample_weights=weights)
            return sums.view(len(distinct), *table.shape[1:])

        # How many windows ago its first and its last row were. One without a past is as old as the table.
        places = (np.where(is_known, entries.steps[at * is_known], back.first) for at in (firsts, ends - 1))
        age, silence = (
            torch.from_numpy((back.now - at).clip(1)).float()[:, None] / self._lengths for at in places
        )
        lives = torch.tensor(HALF_LIVES / math.log(2), dtype=torch.float32)
        windows = -lives * torch.expm1(-(age[..., None] + 0.5) / lives)
        sums = summed(back.weights, None if name == "triple" else counts)
        rate, (ahead, behind) = sums[..., :LIVES] / windows, sums[..., LIVES:].split(CYCLES, dim=2)
        level = (rate[..., USUAL, None] + LEAST_RATE).log()
        swing = ((ahead + 0.2) / (behind + 0.2)).log()
        columns = [
            _against(rate, level),
            level / 3,
            torch.stack([age, silence], dim=2).log() / 2,
            swing,
            swing * self._trust,
            ((ahead + 0.05) / (rate[..., USUAL, None] + 0.05)).log() * self._has_cycle,
        ]
        rows_each = torch.ones(len(distinct), edges)
        if name in self.pasts.gaps:  # A repeat within a window's length counts only as part of an event.
            gaps = torch.from_numpy(self.pasts.gaps[name][items]).float()
            shares = ((gaps / length).clamp(max=1) for length in self.edges.tolist())
            events = torch.stack(
                [summed(back.weights[:, n, :LIVES], each) for n, each in enumerate(shares)], dim=1
            )
            rate = events / windows
            columns.append(_against(rate, level))
            if name == "triple":
                lately = [USUAL - 1, USUAL + 2]
                each = (summed(back.weights[..., lately], counts) + 0.01) / (events[..., lately] + 0.01)
                rows_each = each.prod(dim=2).sqrt()
                columns.append(each.log())
        if name == "table":
            kinds = (
                back.weights[bins, :, USUAL + 1].T @ torch.from_numpy(self.pasts.gap_kinds[items]).float()
                + 0.3
            )
            columns.append((_GAP_KINDS * kinds / kinds.sum(dim=1, keepdim=True)).log()[None] / 2)
            columns += [
                self._trust[None],
                self._has_cycle[None],
                self._lengths.log().clamp(max=3)[None, :, None],
            ]
        inputs = torch.cat(columns, dim=2).clamp_(-8, 8)
        return Part(inputs, torch.from_numpy(of_event), rate, rows_each, is_known[of_event])

    def of_queries(self, queries: Ints) -> dict[str, Part]:
        """For `(entity, directed relation)` rows."""
        pasts, entities, relations = self.pasts, queries[:, SUBJECT], queries[:, RELATION]
        inverses = (relations + pasts.relations) % (2 * pasts.relations)
        return {
            "query": self.part("query", pasts.query_codes(entities, relations)),
            "inverse": self.part("query", pasts.query_codes(entities, inverses)),
            "entity": self.part("entity", entities),
            **self._context(relations % pasts.relations),
        }

    def of_triples(self, triples: Ints) -> dict[str, Part]:
        """For triples as the facts state them."""
        pasts, (subjects, relations, objects) = self.pasts, triples.T
        return {
            "triple": self.part("triple", pasts.known.codes(triples)),
            "subject": self.part("entity", subjects),
            "object": self.part("entity", objects),
            "pair": self.part("pair", pasts.pair_codes(triples)),
            "query": self.part("query", pasts.query_codes(subjects, relations)),
            "inverse": self.part("query", pasts.query_codes(objects, relations + pasts.relations)),
            **self._context(relations),
        }

    def _context(self, relations: Ints) -> dict[str, Part]:
        table = self.table._replace(of_event=torch.zeros(len(relations), dtype=torch.long))
        return {"relation": self.part("relation", relations), "table": table}


def _against(rate: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
    return ((rate + LEAST_RATE).log() - level) / 2
