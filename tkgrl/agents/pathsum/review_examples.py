"""What the review learns from: the frozen policy's top answers to a sample of training queries."""

from typing import NamedTuple

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Floats, Ints, kept_items, owners, ragged_rows
from tkgrl._utils.workers import made_ahead, threads_for
from tkgrl.agents.pathsum.nearness import NUMBERS, nearness
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.review import Labels, Shortlist, top_answers
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.objects import close_in_time
from tkgrl.agents.pathsum.traces.reading import Traces

_STRONG_RIVALS = 4  # The likeliest of a query, which are all kept.
_THINNING = 5  # Of its other rivals, one in this many is kept.

_CELLS = 8_000_000  # Queries times entities, in one chunk.
_QUERIES = 1024  # In one chunk.


class ReviewExamples(NamedTuple):
    shortlist: Shortlist
    labels: Labels

    @property
    def size(self) -> int:
        return len(self.shortlist.offsets) - 1

    def take(self, queries: Ints) -> "ReviewExamples":
        asked, offsets, entity, numbers = self.shortlist
        offsets, rows = ragged_rows(offsets, queries)
        return ReviewExamples(
            Shortlist(asked.take(queries), offsets, entity[rows], numbers.take(rows, axis=0)),
            Labels._make(column[rows] for column in self.labels),
        )


def thinned(offsets: Ints, share: Floats, is_answer: Bools) -> Floats:
    """How many candidates each stands for in training, which is 0 for those that are left out.

    Answers and strong rivals stand for themselves. The weak ones teach little and cost as much. So they
    are grouped in the order of their `share`, and the middle one of each group stands for it.
    """
    owner = owners(offsets)
    rivals = np.flatnonzero(~is_answer)
    rivals = rivals[np.lexsort((-share[rivals], owner[rivals]))]
    first, end = (np.searchsorted(owner[rivals], owner[rivals], side) for side in ("left", "right"))
    place = np.arange(len(rivals)) - first - _STRONG_RIVALS  # Among the weak rivals of its query.
    in_group = place % _THINNING
    group_size = np.minimum(end - np.arange(len(rivals)) + in_group, _THINNING)
    stands_for = np.ones(len(share), dtype=np.float32)
    stands_for[rivals] = np.where(place < 0, 1, group_size * (in_group == (group_size - 1) // 2))
    return stands_for


def gather_examples(
    policy: PathSumPolicy, traces: Traces, queries: TimedQueries, steps: Ints, size: int
) -> ReviewExamples:
    """The top `size` answers to `queries` at `steps`, thinned and in time order.

    A query teaches nothing, and is left out, unless those hold both a true answer and a rival.
    """

    def examples_of(rows: Ints) -> ReviewExamples:
        choices = policy(traces, queries.take(rows))
        offsets, entity, share, _ = top_answers(choices, choices.distribution(), size)
        owner = owners(offsets)
        of, step = queries.take(rows[owner]), steps[rows[owner]]
        facts = traces.find("s q e", traces.probes(of.subject, of.relation, entity, step + 1))
        is_answer = traces.last_step(facts) == step
        answers = np.bincount(owner[is_answer], minlength=len(rows))
        teaches = (answers > 0) & (answers < np.diff(offsets))
        stands_for = thinned(offsets, share, is_answer) * teaches[owner]
        offsets, entity, *labels = kept_items((offsets, entity, is_answer, share, stands_for), stands_for > 0)
        shortlist = Shortlist(choices.asked, offsets, entity, nearness(choices, offsets, entity))
        return ReviewExamples(shortlist, Labels(*labels)).take(np.flatnonzero(teaches))

    most = min(max(_CELLS // traces.history.num_entities, 1), _QUERIES)
    chunks = close_in_time(traces.history, queries.before, most)
    parts, labels, filled = [], [], 0
    # Most of the memory. Joining its parts would double that, and rows that stay unused cost nothing.
    numbers = torch.empty(len(steps) * size, NUMBERS, dtype=torch.float16, device="cpu")
    for shortlist, own_labels in made_ahead(examples_of, chunks, threads_for(policy.leads.device)):
        numbers[filled : filled + len(shortlist.entity)] = torch.from_numpy(shortlist.nearness)
        parts.append(shortlist._replace(nearness=shortlist.nearness[:0].copy()))
        filled += len(shortlist.entity)
        labels.append(own_labels)
    whole = Shortlist(
        TimedQueries(*np.concatenate([part.asked for part in parts], axis=1)),
        np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum(),
        np.concatenate([part.entity for part in parts]),
        numbers[:filled].numpy(),
    )
    return ReviewExamples(whole, Labels(*map(np.concatenate, zip(*labels, strict=True))))
