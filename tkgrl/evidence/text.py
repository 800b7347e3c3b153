"""A forecast as text for a terminal."""

from tkgrl.errors import printable
from tkgrl.evidence.forecast import Answer, EvidencePath, Fact, Forecast, Query

_VISIBLE_SHARE = 0.005  # A remainder or a scaling smaller than this, relative to the answer, is not shown.


def _percent(probability: float) -> str:
    return f"{probability:7.2%}" if probability >= 5e-5 else " <0.01%"


def _fact(fact: Fact | Query) -> str:
    subject, relation, object_ = (
        "?" if name is None else name for name in (fact.subject, fact.relation, fact.object)
    )
    return f"{fact.time}  {subject} --[{relation}]--> {object_}"


def _path(path: EvidencePath, start: str) -> list[str]:
    route = start + "".join(
        f" > {step.to}" if step.kind == "fact" else f" > ({step.kind}) {step.to}" for step in path.steps
    )
    facts = [f"{'':17}{_fact(fact)}" for step in path.steps for fact in step.facts]
    return [f"{'':6}{_percent(path.probability)}  {route if path.steps else route + ' (stays)'}", *facts]


def _evidence(answer: Answer, start: str) -> list[str]:
    lines = [line for path in answer.paths or [] for line in _path(path, start)]
    if answer.remainder and answer.remainder > _VISIBLE_SHARE * answer.probability:
        lines.append(f"{'':6}{_percent(answer.remainder)}  other paths")
    if answer.factor and abs(answer.factor - 1) > _VISIBLE_SHARE:
        lines.append(f"{'':15}(all scaled by {answer.factor:.3g}, which the paths do not explain)")
    return lines


def forecast_text(forecast: Forecast) -> str:
    """The query, then each answer above its paths and their facts."""
    lines = [_fact(forecast.query), ""]
    for rank, answer in enumerate(forecast.answers, 1):
        lines.append(f"{rank:>2}. {_percent(answer.probability)}  {answer.name}")
        if answer.paths is not None:
            lines += [*_evidence(answer, forecast.query.start), ""]
    if forecast.clues:
        lines.append("Clue graphs, oldest first")
        for clue in forecast.clues:
            lines += ["", *(f"    {_fact(fact)}" for fact in clue.facts)]
    return "\n".join(map(printable, lines)).rstrip("\n")
