"""A dataset with some facts supposed and others struck out."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, counted, quoted
from tkgrl.data.columns import ENDS, STEP
from tkgrl.data.dataset import Dataset, among, check_dated, facts_from, mirrored, rewritten_from
from tkgrl.data.newer import facts_in
from tkgrl.data.tables.options import ROLES, TableOptions
from tkgrl.forecasts.evidence import Fact
from tkgrl.forecasts.forecast import Forecast
from tkgrl.reports.text import fact_text

_RISE = 1.01


class Changes(NamedTuple):
    """The facts `before` and `after`, under the same names, and the steps of those that differ."""

    before: Dataset
    after: Dataset
    added: Ints
    struck: Ints
    since: int  # The first of those steps.
    struck_ends: frozenset[str]  # The names in the facts that were struck out.

    def note(self) -> str:
        parts = {"supposed": len(self.added), "struck out": len(self.struck)}
        done = (f"{counted(count, 'fact')} {verb}" for verb, count in parts.items() if count)
        return f"What if: {' and '.join(done)}."

    def on_rises(self, forecast: Forecast) -> list[str]:
        """A note if an answer gained by losing one of its facts, since that surprises."""
        risen = [
            quoted(answer.name)
            for answer in forecast.answers
            if answer.entity in self.struck_ends and answer.probability > _RISE * (answer.before or 1)
        ]
        if not risen or len(self.added):
            return []
        return [
            f"{' and '.join(risen[:3])} rose, though a fact with that name was struck out. Paths show "
            "by which way the probability reached an answer, and not what each fact added. Without the fact, "
            "other paths take its place, and the model may have counted it against the answer: a thing that "
            "has just happened may not be due again. The change here is its measured effect."
        ]

    def cautions(self, step: int) -> list[str]:
        late = int((self.added >= step).sum() + (self.struck >= step).sum())
        time = self.after.timeline.label(step)
        return (
            [f"{late:,} of the changed facts are not before {time}, so they change nothing."] if late else []
        )


def changed(data: Dataset, suppose: Any, without: Any, options: TableOptions) -> Changes:
    """A supposed fact counts even if it is known. All rows of one that is struck out go."""
    check_dated(data, "A what-if")
    grown, added = _read(data, suppose, options)
    _, struck = _read(data, without, options, new_names=False)
    if not len(added) + len(struck):
        raise UserError("A what-if needs some facts to suppose or to strike out.")
    since = int(np.append(added[:, STEP], struck[:, STEP]).min())
    facts = facts_from(data, since)
    if len(unknown := struck[~among(struck, facts)]):
        first = named_fact(data, unknown[0])
        raise UserError(
            f"{len(unknown):,} fact(s) to strike out are not in the data, such as {quoted(fact_text(first))}."
        )
    after = rewritten_from(grown, since, np.concatenate([facts[~among(facts, struck)], added]))
    if not len(after.train):
        raise UserError("That strikes out every fact. Leave some to forecast from.")
    ends = frozenset(data.entities[id_] for id_ in np.unique(struck[:, ENDS]).tolist())
    return Changes(grown, after, added[:, STEP], np.unique(struck, axis=0)[:, STEP], since, ends)


def named_fact(data: Dataset, fact: Ints) -> Fact:
    subject, relation, object_, step = fact.tolist()
    return Fact(
        data.entities[subject], data.relations[relation], data.entities[object_], data.timeline.label(step)
    )


def _read(
    data: Dataset, facts_or_table: Any, options: TableOptions, new_names: bool = True
) -> tuple[Dataset, Ints]:
    """`data` with any new names of `facts_or_table`, and those facts in ids."""
    rows = [] if facts_or_table is None else facts_or_table
    if not (isinstance(rows, list | tuple) and all(isinstance(row, Fact | Mapping) for row in rows)):
        return facts_in(data, facts_or_table, options, new_names)
    facts = []
    for given in rows:
        row: dict[str, Any] = {
            "relation": data.only_relation,
            **(vars(given) if isinstance(given, Fact) else given),
        }
        if missing := [role for role in ROLES if row.get(role) is None]:
            hint = (
                " Background facts cannot be changed." if missing == ["time"] and len(data.background) else ""
            )
            raise UserError(f"The fact {quoted(row)} has no {missing[0]}.{hint}")
        subject, object_ = (data.entities.find(row[side], side) for side in ("subject", "object"))
        facts.append(
            [subject, data.relations.find(row["relation"]), object_, data.timeline.step(row["time"])]
        )
    stated = np.array(facts, dtype=np.int64).reshape(-1, 4)
    return data, mirrored(stated) if data.undirected else stated
