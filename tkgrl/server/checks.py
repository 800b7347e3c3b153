"""A request's names and times against a run's data, one field at a time, before any work is started."""

from collections.abc import Mapping
from typing import Any

from tkgrl._utils.errors import UserError
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.options import ROLES
from tkgrl.data.vocabulary import SIDES, Vocabulary
from tkgrl.forecasts.predictor import Predictor
from tkgrl.outlooks.totals.grouping import group_columns, grouped
from tkgrl.outlooks.windows import WindowLength
from tkgrl.server.refusals import Refused, blaming

_LISTED_PATHS, _PATHS_WITH_ALL_FACTS = 2_000, 100


def check_fields(data: Dataset, asked: Mapping[str, Any], usual_paths: int = 0) -> None:
    """`asked` has the parameters that were given. Without `paths` among them, it gets the `usual_paths`."""
    _check_size({"paths": usual_paths, **asked})
    side = asked.get("side")
    other_side = side and SIDES[side == "subject"]
    asked_side = "object" if "subject" in asked else "subject"
    is_for_relation = "relation" not in asked and "subject" in asked and "object" in asked
    for field, own_side in {
        "subject": "subject",
        "object": "object",
        "entity": side,
        "other": other_side,
    }.items():
        if field in asked:
            _check_name(data.entities, asked[field], own_side, field)
    if "relation" in asked and "support" not in asked:  # Beside an example, it is only a label.
        _check_name(data.relations, asked["relation"], None, "relation")
    for name in asked.get("answer", ()):
        _check_name(data.relations if is_for_relation else data.entities, name, asked_side, "answer")
    if "among" in asked:
        with blaming("among"):
            (data.relations if is_for_relation else data.entities).find_all(asked["among"], asked_side)
    for field in ("time", "since"):
        if field in asked:
            with blaming(field):
                data.timeline.step(asked[field])
    if "within" in asked:
        with blaming("within"):
            WindowLength.of(asked["within"], data.timeline)
    for field in ("suppose", "without", "strike"):
        with blaming(field):
            for fact in asked.get(field, ()):
                check_fact(data, fact)


def check_fact(data: Dataset, fact: Mapping[str, Any], prefix: str = "") -> None:
    """The field of each of its parts is that part's name, after `prefix`."""
    parts = {"relation": data.only_relation, **{part: own for part, own in fact.items() if own is not None}}
    for part in ROLES:
        if parts.get(part) is None:
            raise Refused(f"The fact needs its {part}.", prefix + part)
        if part != "time":
            names, side = (data.relations, None) if part == "relation" else (data.entities, part)
            _check_name(names, parts[part], side, prefix + part)
    with blaming(f"{prefix}time"):
        data.timeline.step(parts["time"])


def check_columns(predictor: Predictor, by: str | None, amount: str | None) -> None:
    """Those of some totals. This may read the table again."""
    for field, given, columns in (("by", by, (by, None)), ("sum", amount, (None, amount))):
        if given is not None:
            with blaming(field):
                data = predictor._with_columns(*columns)
                grouped(data, data.num_steps, group_columns(columns[0]), columns[1])


def _check_size(asked: Mapping[str, Any]) -> None:
    listed = max(asked.get("top", 5), len(asked.get("answer", ()))) * asked["paths"]
    most, condition = (
        (_PATHS_WITH_ALL_FACTS, " with all facts") if asked.get("facts") == "all" else (_LISTED_PATHS, "")
    )
    if listed > most:
        raise Refused(f"top times paths may be at most {most:,}{condition}.", "top", status=422)


def _check_name(names: Vocabulary, name: str, side: str | None, field: str) -> None:
    try:
        names.find(name, side)
    except UserError as error:
        raise Refused(str(error), field, names.suggestions(name)) from None
