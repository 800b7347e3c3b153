"""How often a path's pattern has led to a true answer, counted from earlier facts and by no model.

A pattern is the kind and the relation of each step, and how old its fact may be. It is followed from each of
the latest earlier queries of the relation asked, over the facts before that query. For an outlook it is
followed from the event's subject, at the start of each of the latest windows.
"""

import numpy as np

from tkgrl._utils.arrays import Ints, run_starts, unique_rows
from tkgrl.data.columns import OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.graph.history import History
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.forecasts.evidence import TrackRecord
from tkgrl.forecasts.following import KINDS, Follower, PatternStep
from tkgrl.interfaces.paths import Path
from tkgrl.outlooks.occurrences import BASE_WINDOWS

_QUERIES, _WALKS = 500, 20_000  # Fewer queries are replayed where their walks would be more.


class TrackRecords:
    """`history` may show any facts, since each count is bounded by its own time."""

    def __init__(self, history: History, entities: Vocabulary) -> None:
        self._history, self._follower = history, Follower(history, entities)

    def of(self, path: Path, query: Ints, within: int | None = None) -> TrackRecord:
        """That of `path` as evidence for `query`, or for such an event `within` so many steps."""
        subject, relation, now = query.tolist()
        present = int(self._history.present(np.array([now]))[0])
        steps = []
        for hop in path.hops:
            if hop.kind not in KINDS or not len(edges := hop.all_edges):
                return TrackRecord(0, 0)
            age = present - int(edges[edges[:, RELATION] == edges[0, RELATION], STEP].max())
            steps.append(PatternStep(hop.kind, int(edges[0, RELATION]), 1 << max(age - 1, 0).bit_length()))
        if within is None:
            subjects, times, answers = self._follower.kept(self._latest_queries, relation, present)
        else:
            subjects, times, answers = self._latest_windows(subject, relation, now, within)
        ends, followed = self._follower.ends(steps, subjects, self._history.present(times), _WALKS)
        right = int((np.searchsorted(answers, ends, side="right") - np.searchsorted(answers, ends)).sum())
        return TrackRecord(len(ends), right, *((followed, None) if within is None else (None, followed)))

    def _latest_windows(self, subject: int, relation: int, now: int, within: int) -> tuple[Ints, Ints, Ints]:
        """As `_latest_queries`, for one subject at the start of each window before `now`."""
        starts = now - within * np.arange(1, BASE_WINDOWS + 1)
        starts = starts[self._history.present(starts.clip(0)) > 0]
        past = self._history.until(now).past_answers(np.array([subject]), np.array([relation]))
        windows = (now - 1 - past.step.astype(np.int64)) // within
        return (
            np.full(len(starts), subject),
            starts,
            np.unique(windows * self._history.num_entities + past.entity),
        )

    def _latest_queries(self, relation: int, now: int) -> tuple[Ints, Ints, Ints]:
        """Their subjects and steps, latest first, and a code for each true answer with its query's row."""
        edges = self._follower.kept(self._follower.edges_of, relation)
        edges = edges[slice(*np.searchsorted(edges[:, STEP], [0, now]))]
        if not len(edges):
            return edges[:, SUBJECT], edges[:, STEP], edges[:, OBJECT]
        starts = run_starts(edges[:, STEP])
        edges = edges[starts[-_QUERIES:][0] :]
        queries, rows = unique_rows(np.column_stack([now - edges[:, STEP], edges[:, SUBJECT]]))
        queries = queries[:_QUERIES]
        answers = np.unique((rows * self._history.num_entities + edges[:, OBJECT])[rows < _QUERIES])
        return queries[:, 1], now - queries[:, 0], answers
