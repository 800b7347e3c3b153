"""What the review learns from: the frozen policy's shortlists for a bounded sample of training queries."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tkgrl.agents.pathsum.neighbours import NUMBERS
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.review import Shortlist
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.core.arrays import Bools, Ints, owners, run_starts

_CELLS = 8_000_000  # Queries times entities, in one chunk.
_QUERIES, _STEPS = 1024, 32  # In one chunk. Queries share their work only within a step.


@dataclass(frozen=True)
class ReviewExamples:
    shortlist: Shortlist
    is_answer: Bools

    @property
    def count(self) -> int:
        return len(self.shortlist.offsets) - 1


def _chunks(before: Ints, size: int) -> Iterator[Ints]:
    """Rows in time order, at most `size` at a time and from at most `_STEPS` steps."""
    order = np.argsort(before, kind="stable")
    for rows in np.split(order, run_starts(before[order])[_STEPS::_STEPS]):
        yield from np.array_split(rows, -(-len(rows) // size))


def gather_examples(
    policy: PathSumPolicy, traces: Traces, asked: TimedQueries, steps: Ints, size: int
) -> ReviewExamples:
    """The shortlists that hold both an answer and a rival, for the queries `asked` at `steps`."""
    parts, labels, filled = [], [], 0
    # Most of the memory. Joining its parts would double that, and rows that stay unused cost nothing.
    nearness = np.empty((len(steps) * size, NUMBERS), dtype=np.float16)
    for rows in _chunks(asked.before, min(max(_CELLS // traces.history.num_entities, 1), _QUERIES)):
        choices = policy(traces, asked.take(rows))
        shortlist, _ = Shortlist.of(choices, choices.distribution(), size)
        owner = owners(shortlist.offsets)
        of, step = asked.take(rows[owner]), steps[rows[owner]]
        facts = traces.find("s q e", traces.probes(of.subject, of.relation, shortlist.entity, step + 1))
        is_answer = traces.last_step(facts) == step
        answers = np.bincount(owner[is_answer], minlength=len(rows))
        shortlist, kept = shortlist.take(
            np.flatnonzero((answers > 0) & (answers < np.diff(shortlist.offsets)))
        )
        nearness[filled : filled + len(kept)] = shortlist.nearness
        parts.append(shortlist._replace(nearness=nearness[:0]))
        filled += len(kept)
        labels.append(is_answer[kept])
    whole = Shortlist(
        TimedQueries(*np.concatenate([part.asked for part in parts], axis=1)),
        np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum(),
        np.concatenate([part.entity for part in parts]),
        nearness[:filled],
        np.concatenate([part.share for part in parts if part.share is not None]),
    )
    return ReviewExamples(whole, np.concatenate(labels))
