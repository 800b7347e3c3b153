"""What the tools reply for one question. Every reply is that of a dataset which ends before the question."""

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import quoted
from tkgrl.data.columns import ALWAYS, OBJECT, RELATION, STEP, SUBJECT
from tkgrl.envs.tools.questions import Questions
from tkgrl.envs.tools.wording import NO_DATE, SEPARATOR

MOST_LINES = 50
_SUGGESTIONS = 5


class BadCall(Exception):
    """Its text is the reply, and says how to mend the call."""


class LookUps:
    """For the question `index` of `questions`."""

    def __init__(self, questions: Questions, index: int) -> None:
        self._questions, self._wording = questions, questions.wording
        given, relation, _, self._now = questions.asked[index].tolist()
        self._relations = questions.data.num_relations
        # The question names these two, so they are known even if they have no fact yet.
        self._named = {"entity": given, "relation": relation % self._relations}

    def facts(self, entity: str, relation: str, other: str, role: str, before: str, limit: int) -> str:
        facts = self._facts_of(self._id("entity", entity), role, self._end(before))
        if relation:
            facts = facts[facts[:, RELATION] == self._id("relation", relation)]
        if other:
            ends = sorted(self._id("entity", name) for name in (entity, other))
            facts = facts[(np.sort(facts[:, [SUBJECT, OBJECT]], axis=1) == ends).all(axis=1)]
        if not len(facts):
            return "No such facts."
        lines = sorted(self._lines(facts[: _with_last_step_whole(facts, limit)]))[:limit]
        rest = [f"({len(facts) - len(lines)} more)"] if len(facts) > len(lines) else []
        return "\n".join([*(line for _, line in lines), *rest])

    def counts(self, role: str, relation: str, entity: str, last: int, limit: int) -> str:
        if role not in ("subject", "object"):
            raise BadCall('role must be "subject" or "object": the side whose names are counted.')
        since = max(self._now - last, 0) if last else 0
        if entity:
            facts = self._facts_of(
                self._id("entity", entity), "subject" if role == "object" else "object", self._now
            )
            facts = facts[(facts[:, STEP] >= since) | (facts[:, STEP] == ALWAYS)]
            if relation:
                facts = facts[facts[:, RELATION] == self._id("relation", relation)]
            names, counts = np.unique(facts[:, OBJECT if role == "object" else SUBJECT], return_counts=True)
        elif relation:
            directed = self._id("relation", relation) + self._relations * (role == "subject")
            edges = self._questions.edges_of(directed)
            dated = slice(*np.searchsorted(edges[:, STEP], [since, self._now]))
            undated = edges[: np.searchsorted(edges[:, STEP], 0)]
            names, counts = np.unique(np.append(undated[:, OBJECT], edges[dated, OBJECT]), return_counts=True)
        else:
            raise BadCall("Give a relation, an entity or both.")
        least = np.sort(counts)[-limit:][:1].sum()
        pairs = zip(counts[counts >= least].tolist(), names[counts >= least].tolist(), strict=True)
        rows = sorted((-count, self._wording.entities[name]) for count, name in pairs)[:limit]
        return "\n".join(f"{-count}{SEPARATOR}{name}" for count, name in rows) or "No such facts."

    def names(self, text: str, limit: int) -> str:
        lines = [
            f"{kind}{SEPARATOR}{name}"
            for kind in ("relation", "entity")
            for name in self._holding(kind, text)
        ]
        rest = [f"({len(lines) - limit} more)"] if len(lines) > limit else []
        return "\n".join([*lines[:limit], *rest]) or "No such names."

    def cited(self, line: str) -> tuple[int, int] | None:
        """The two ends of the fact that `line` states, or None unless that is a real and earlier one."""
        parts = [part.strip() for part in line.split(SEPARATOR.strip())]
        if len(parts) != 4:
            return None
        date, subject, relation, object_ = parts
        step = ALWAYS if date == NO_DATE else self._wording.step(date)
        if step is None or self._wording.date(step) != date:
            return None
        for start in self._wording.ids("entity", subject):
            facts = self._facts_of(start, "subject", self._now)
            relations, objects = self._wording.ids("relation", relation), self._wording.ids("entity", object_)
            for _, kind, end, _ in facts[facts[:, STEP] == step].tolist():
                if kind in relations and end in objects:
                    return start, end
        return None

    def _facts_of(self, entity: int, role: str, end: int) -> Ints:
        """[n, 4]: its distinct facts before the step `end`, as stated: undated ones, then the latest."""
        if role not in ("subject", "object", "any"):
            raise BadCall('role must be "subject", "object" or "any".')
        edges = self._questions.history.until(end).all_edges_into(entity)
        acts = edges[:, RELATION] >= self._relations
        is_once = ~acts | (edges[:, SUBJECT] != entity)  # A fact from the entity to itself is there twice.
        is_wanted = is_once if role == "any" else acts == (role == "subject")
        edges = edges[is_wanted]
        facts = np.where(acts[is_wanted, None], edges[:, [OBJECT, RELATION, SUBJECT, STEP]], edges)
        facts[:, RELATION] %= self._relations
        return np.roll(facts, np.count_nonzero(facts[:, STEP] == ALWAYS), axis=0)

    def _lines(self, facts: Ints) -> list[tuple[int, str]]:
        """Each with what sorts it by date. Within a date the text decides, and so no id does."""
        return [(-(fact[STEP] % limits.STEPS), self._wording.line(*fact)) for fact in facts.tolist()]

    def _end(self, before: str) -> int:
        if not before:
            return self._now
        step, today = self._wording.step(before), self._wording.date(self._now)
        if step is None:
            raise BadCall(f"before must be a date like {today}, and not before the first fact.")
        if step > self._now:
            raise BadCall(f"Only facts before {today} are known. Give an earlier date, or none.")
        return step

    def _id(self, kind: str, name: str) -> int:
        """A name that first appears later gets the very reply of one that never does."""
        for id_ in self._wording.ids(kind, name):
            if self._is_known(kind, id_):
                return id_
        near = self._holding(kind, name)[:_SUGGESTIONS]
        hint = f"Did you mean: {'; '.join(near)}" if near else "Search for a part of it with names."
        raise BadCall(f"No earlier fact has the {kind} {quoted(name)}. {hint}")

    def _is_known(self, kind: str, id_: int) -> bool:
        return id_ == self._named[kind] or bool(self._questions.first_steps[kind][id_] < self._now)

    def _holding(self, kind: str, text: str) -> list[str]:
        """The known names that have `text` in them, shortest first."""
        names = self._wording.entities if kind == "entity" else self._wording.relations
        known = (names[id_] for id_ in self._wording.holding(kind, text) if self._is_known(kind, id_))
        return sorted(known, key=lambda name: (len(name), name))


def _with_last_step_whole(facts: Ints, limit: int) -> int:
    """How many of `facts` to take, to have the first `limit` and all that share a date with those."""
    steps = facts[:, STEP]
    return (
        len(facts)
        if len(facts) <= limit
        else limit + int(np.count_nonzero(steps[limit:] == steps[limit - 1]))
    )
