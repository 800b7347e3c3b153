"""An agent's rules, as `Run.patterns` lists them: for a terminal, and as a JSON or CSV file."""

import csv
import io
import json
from pathlib import Path
from typing import Any

from tkgrl._utils.cells import as_text
from tkgrl._utils.errors import UserError, printable
from tkgrl._utils.files import checked_path, write_atomically
from tkgrl.forecasts.evidence import Fact, Terms
from tkgrl.reports.sentences import event_words

Summaries = list[dict[str, Any]]

_FIGURES = ("share", "right", "within", "checked", "cases", "support", "precision")
_COLUMNS = ("relation", "asks_for", "rule", "hops", *_FIGURES)
# How a file of each kind starts, unless it has no rules at all.
_STARTS = {".csv": ",".join(_COLUMNS[:3]), ".json": '[\n {\n  "relation"'}
_LEAPS = {
    "jump": "{there} has had such events, with anyone",
    "group": "{there} is of the same group as {here}, and has had such events",
    "group-mates": "{there} has had such events with others of the group of {here}",
    "role-mates": "{there} has had such events with others of the same kind as {here}",
}


def patterns_text(summaries: Summaries) -> str:
    lines = [
        "Patterns, from the given name X to the answer. Share: of the probability on the top paths.",
        "Right: how much of that ended on a true answer. Each is also followed by itself from every query",
        "of the split, over facts within so many steps. Support: the true answers that it then leads to.",
        "Precision: their share of all that it leads to.",
    ]
    for summary in summaries:
        asked = {
            "kind": "fact",
            "relation": summary["relation"],
            "backwards": summary["asks_for"] == "subject",
        }
        lines += ["", f"X {_arrow(asked)} ?  ({summary['queries']:,} queries)"]
        lines.append(f"  {'share':>7}{'right':>7}{'within':>8}{'support':>9}{'precision':>11}")
        for pattern in summary["patterns"]:
            within, support, precision = (
                "-" if pattern[key] is None else format(pattern[key], form)
                for key, form in (("within", ","), ("support", ","), ("precision", ".0%"))
            )
            figures = (
                f"{pattern['share']:>7.0%}{pattern['right']:>7.0%}{within:>8}{support:>9}{precision:>11}"
            )
            lines.append(f"  {figures}  {_rule(pattern)}")
    return "\n".join(map(printable, lines))


def checked_rules_file(path: object) -> Path:
    """Where the rules are to go. It is refused at once if that would fail, or replace anything else."""
    file = checked_path(path, "A file of rules")
    if (start := _STARTS.get(file.suffix.lower())) is None or not file.parent.is_dir() or file.is_dir():
        raise UserError(f"{file} must end in {' or '.join(_STARTS)}, and be in a folder that exists.")
    if file.exists():
        with file.open("rb") as stream:
            if stream.read(len(start)) not in (start.encode(), b""):
                raise UserError(
                    f"{file} exists and holds no rules, so it is not replaced. Choose another name."
                )
    return file


def write_rules(summaries: Summaries, file: Path) -> None:
    """The JSON is `summaries` as they are. The CSV has a row for each rule."""
    if file.suffix.lower() == ".json":
        return write_atomically(file, f"{json.dumps(summaries, indent=1, ensure_ascii=False)}\n".encode())
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(_COLUMNS)
    for summary in summaries:
        for pattern in summary["patterns"]:
            named = summary["relation"], summary["asks_for"], _rule(pattern), len(pattern["steps"])
            writer.writerow(map(as_text, (*named, *map(pattern.get, _FIGURES))))
    return write_atomically(file, text.getvalue().encode())


def rule_words(pattern: dict[str, Any], terms: Terms) -> str:
    """As a clause, from the given name X by way of Y1, Y2 and so on to the answer."""
    steps = pattern["steps"]
    between = ["Y"] if len(steps) == 2 else [f"Y{number}" for number in range(1, len(steps))]
    clauses = []
    for step, here, there in zip(steps, ["X", *between], [*between, "the answer"], strict=False):
        if step["kind"] == "fact":
            subject, object_ = (there, here) if step["backwards"] else (here, there)
            clauses.append(event_words(Fact(subject, step["relation"], object_, None), terms))
        else:
            leap = _LEAPS.get(step["kind"], 'a step of the kind "{kind}" leads from {here} to {there}')
            clauses.append(leap.format(here=here, there=there, kind=step["kind"]))
    return "; then ".join(clauses) or "the answer is X itself"


def _rule(pattern: dict[str, Any]) -> str:
    return f"X {' . '.join(map(_arrow, pattern['steps'])) or '(stays)'} ?"


def _arrow(step: dict[str, Any]) -> str:
    if step["kind"] != "fact":
        return f"({step['kind']})"
    return f"<--[{step['relation']}]--" if step["backwards"] else f"--[{step['relation']}]-->"
