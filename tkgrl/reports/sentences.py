"""Evidence in plain sentences, for the terminal and the page alike."""

from typing import NamedTuple, Protocol

from tkgrl._utils.errors import counted
from tkgrl.forecasts.evidence import EvidencePath, Fact, Query, Step

_NEGLIGIBLE, _LEAST = 0.01, 5e-5  # Of all of an answer's paths, and as a probability.
_FEW_CASES = 10

# For a step that facts only support: what is said of it, and its label in a drawing.
_LEAPS = {
    "jump": ("{to} has had such events with others", "as for others"),
    "group": ("{to} is in the same group as {here}, and has had events with others", "same group"),
    "group-mates": ("others in the same group as {here} have had such events with {to}", "as for its group"),
    "role-mates": ("others of the same kind as {here} have had such events with {to}", "as for its kind"),
    "sequel": ("this often follows the events that {here} and {to} have had", "what often follows"),
    "subject's habit": ("{here} often does this", "its habit"),
    "object's habit": ("this is often done to {to}", "as by others"),
}
_OF_RELATIONS = {
    "jump": "this is a common kind of event",
    "group-mates": "this is common between the groups of {here} and {to}",
    "role-mates": "this is common between others of the same kinds as {here} and {to}",
}
_WITHOUT_FACTS = "the model gives {to} some chance, without any fact to show for it"


class _Explained(Protocol):
    @property
    def paths(self) -> list[EvidencePath] | None: ...
    @property
    def remainder(self) -> float | None: ...


class Link(NamedTuple):
    """A step in a drawing. An arrow always points from who acts to whom, whichever way the path went."""

    label: str
    way: str  # forwards, backwards or leap
    to: str


def shown_paths(answer: _Explained) -> tuple[list[EvidencePath], float]:
    """The paths that are worth reading, and the weight of all others."""
    paths, rest = answer.paths or [], answer.remainder or 0.0
    least = max(_NEGLIGIBLE * (rest + sum(path.probability for path in paths)), _LEAST)
    shown = paths[:1] + [path for path in paths[1:] if path.probability >= least]
    return shown, rest + sum(path.probability for path in paths[len(shown) :])


def sentence(path: EvidencePath, query: Query, answer: str) -> str:
    """Why `path` speaks for `answer`."""
    steps, start = path.steps, query.start
    if not steps:
        return f"The walk stayed at {start}."
    stops = [start, *(step.to for step in steps)]
    clauses = [_clause(here, step, query) for here, step in zip(stops, steps, strict=False)]
    if len(steps) > 1:
        return f"By way of {' and '.join(stops[1:-1])}: {'; then '.join(clauses)}."
    [step], [clause] = steps, clauses
    if step.kind != "fact" or not step.facts:
        return f"{clause if clause.startswith((start, step.to)) else clause[0].upper() + clause[1:]}."
    lead = _lead(step)
    parts = (query.subject, query.relation, query.object)
    same = (lead.subject, lead.relation, lead.object) == tuple(
        answer if part is None else part for part in parts
    )
    if lead.time is None:
        return f"{'It is known already' if same else 'The two are linked'}: {clause}."
    return f"{'It has happened before' if same else 'The two have had other events'}: {clause}."


def links(path: EvidencePath, start: str) -> list[Link]:
    drawn = []
    for here, step in zip([start, *(step.to for step in path.steps)], path.steps, strict=False):
        if step.kind == "fact" and step.facts:
            lead = _lead(step)
            drawn.append(Link(lead.relation, "forwards" if lead.subject == here else "backwards", step.to))
        else:
            drawn.append(
                Link(_LEAPS.get(step.kind, ("", step.kind))[1] if step.facts else "no facts", "leap", step.to)
            )
    return drawn


def tally(step: Step) -> str:
    """How many facts stand behind `step`, and how many are recent."""
    total = step.total or len(step.facts)
    shown = counted(total, "fact")
    if len(step.facts) < total:
        shown = f"{len(step.facts):,} of {shown}"
    if (step.rows or 0) > total:
        shown += f", in {step.rows:,} rows"
    if step.recent is None or total == 1:
        return shown
    recent = "all" if step.recent == total else f"{step.recent:,}" if step.recent else "none"
    return f"{shown}; {recent} since {step.since}"


def track_record(path: EvidencePath) -> str:
    """In words, or nothing if the path has no pattern."""
    record = path.track_record
    if record is None or not all(step.facts for step in path.steps):
        return ""
    if not record.cases:
        return "Such a path has no track record yet."
    right, cases = record.right, record.cases
    share = f" ({right / cases:.0%})" if cases >= _FEW_CASES and 200 * right > cases else ""
    return f"Such a path, as recent, was right in {right:,} of {counted(cases, 'earlier case')}{share}."


def _lead(step: Step) -> Fact:
    return step.lead or step.facts[0]


def _clause(here: str, step: Step, query: Query) -> str:
    if not step.facts:
        return _WITHOUT_FACTS.format(to="it" if query.relation is None else step.to)
    if step.kind == "fact":
        lead = _lead(step)
        return f'"{lead.relation}" from {lead.subject} to {lead.object}'
    words = _OF_RELATIONS.get(step.kind) if query.relation is None else None
    if words := words or _LEAPS.get(step.kind, [""])[0]:
        return words.format(here=here, to=step.to)
    return f'a step of the kind "{step.kind}" leads from {here} to {step.to}'
