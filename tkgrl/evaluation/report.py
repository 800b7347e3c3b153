"""Metrics for people: as a table, and as a verdict in words on whether a model is any good."""

import textwrap
from typing import Any

from tkgrl._utils.errors import printable, quoted
from tkgrl.data.dataset import Dataset
from tkgrl.evaluation.metrics import HEADINGS, METRICS
from tkgrl.evaluation.protocol import task_description
from tkgrl.evaluation.resampling import margin
from tkgrl.registry import DEFAULT_TASK

_PARTS = {
    "object": "asking for the object",
    "subject": "asking for the subject",
    "seen": "both entities in training",
    "unseen": "an entity not in training",
    "best_ties": "if ties are won",
    "worst_ties": "if ties are lost",
}

UNTRAINED = "PathSum is untrained: it has only its pretrained weights."
_ABOUT = {"recurrency": "recurrency: the past repeats", "popularity": "popularity: the busiest names"}
_FEW_FACTS = 30
_FEWEST_FACTS = 5  # It takes few to see that every answer is new.
_USELESS = 0.1  # Hits@10
_LINE = 100


def _row(label: str, metrics: dict[str, Any]) -> str:
    figures = ("-" if metrics[name] is None else f"{100 * metrics[name]:.2f}" for name in METRICS)
    return f"{label:<28}{''.join(f'{figure:>9}' for figure in figures)}{metrics['queries']:>11,}"


def _fitted(name: str) -> str:
    """A long name gets a line of its own, so that the figures stay in their columns."""
    return name if len(name) < 26 else f"{name}\n{'':28}"


def protocol_lines(protocol: dict[str, Any], agent: str | None = None) -> list[str]:
    """The protocol, the model and the data in words, to print beside any figure."""
    task = protocol.get("task", DEFAULT_TASK)
    history = protocol["history"]
    parts = [] if task == DEFAULT_TASK else [f"{task} task"]
    parts += [
        f"{protocol['filter']} filter",
        f"{history} history" if history.endswith("-step") else history,
        "both directions" if protocol["directions"] == "both" else f"{protocol['directions']}s only",
        protocol["candidates"],
        f"{protocol['ties']} rank of ties",
    ]
    parts += task_description(task).protocol_phrases(protocol)
    if "sample" in protocol:
        parts.append(f"a random sample of {protocol['sample']:,} facts")
    if "relations" in protocol:
        parts.append(printable(f"only {', '.join(map(quoted, protocol['relations']))}"))
    data = printable(protocol["dataset"]) + (" (synthetic)" if protocol["synthetic"] else "")
    model = "" if agent is None else f"Model: {printable(agent)}. "
    return [f"Protocol: {', '.join(parts)}", f"{model}Data: {data}, fingerprint {protocol['fingerprint']}"]


def data_cautions(data: Dataset) -> dict[str, list[str]]:
    """The key `cautions` of any result on `data`, if there are some."""
    return {"cautions": list(data.cautions)} if data.cautions else {}


def metrics_table(result: dict[str, Any], in_parts: bool) -> str:
    """The splits of `result`, shaped like `metrics.json`, in percent and above their protocol."""
    protocol = result["protocol"]
    task = task_description(protocol.get("task", DEFAULT_TASK))
    lines = [f"{'':<28}{'MRR':>9}{'Hits@1':>9}{'Hits@3':>9}{'Hits@10':>9}{'queries':>11}"]
    for split in ("valid", "test"):
        if split in result:
            lines.append(_row(split, result[split]))
            parts = (part for part in _PARTS if in_parts and part in result[split])
            lines += [_row(f"  {_PARTS[part]}", result[split][part]) for part in parts]
            lines += [
                _row(f"  {label}", result[split][name])
                for name, label in task.controls.items()
                if name in result[split]
            ]
    for by, breakdown in (result.get("test") or result["valid"]).get("by", {}).items():
        lines += [
            "",
            HEADINGS[by],
            *(_row(f"  {_fitted(printable(part['part']))}", part) for part in breakdown),
        ]
    lines += task.report_lines(result.get("test") or result["valid"])
    cautions = [printable(f"Caution: {caution}") for caution in result.get("cautions", ())]
    return "\n".join([*lines, *protocol_lines(protocol, result["agent"]), *cautions])


def verdict_text(metrics: dict[str, Any]) -> str:
    """For `metrics` shaped like a `metrics.json` that has baselines."""
    facts, rows = metrics["test"]["queries"] // 2, verdict_rows(metrics)
    width = max(map(len, rows))
    table = [f"  {'':<{width}}{'first guess':>14}{'top 3':>8}{'top 10':>8}{'MRR':>8}"] + [
        f"  {label:<{width}}{row['hits@1']:>14.0%}{row['hits@3']:>8.0%}{row['hits@10']:>8.0%}"
        f"{100 * row['mrr']:>8.1f}"
        for label, row in rows.items()
    ]
    opening = (
        f"Is it any good? Each side of the latest {facts:,} event(s) was hidden in turn, and forecast from "
        "earlier events. This is how often the true name came first, or near the top:"
    )
    key = "  MRR is 100 if the true name always comes first, and 50 if always second."
    return "\n".join(
        [textwrap.fill(opening, _LINE), "", *table, key, "", textwrap.fill(verdict(metrics), _LINE)]
    )


def verdict_rows(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The test metrics of the model, and then of any baselines, under their names for people."""
    baselines = metrics.get("baselines", {})
    return {printable(metrics["agent"]): metrics["test"]} | {
        _ABOUT[name]: own for name, own in baselines.items()
    }


def verdict(metrics: dict[str, Any]) -> str:
    """Whether the model is of any use, and better than the baselines."""
    useless = uselessness(metrics)
    conclusion = _conclusion(
        printable(metrics["agent"]), metrics["baselines"], metrics["test"]["queries"] // 2
    )
    return " ".join(useless.values() if len(useless) > 1 else [*useless.values(), conclusion])


def uselessness(metrics: dict[str, Any]) -> dict[str, str]:
    """For each side that is hardly ever forecast, that and why. No lead over a baseline makes up for it."""
    reasons = {}
    for side in ("object", "subject"):
        if side not in metrics["test"] or metrics["test"]["queries"] < 2 * _FEWEST_FACTS:
            continue
        hits = metrics["test"][side]["hits@10"]
        new = metrics.get("new_answers", {}).get(side)
        seldom = hits < _USELESS and metrics["test"]["queries"] >= 2 * _FEW_FACTS
        if not seldom and not (new and new["name"] > 1 - _USELESS):
            continue
        reasons[side] = f"Forecasts of the {side} are of no use"
        if new and new["name"] > 0.5:
            reasons[side] += (
                f": {new['name']:.0%} of the true {side}s had never appeared, which no history can foresee."
            )
            continue
        reasons[side] += f": the true name was in the top ten only {hits:.0%} of the time."
        if new and new["partner"] > 0.5:
            reasons[side] += f" {new['partner']:.0%} of them had never met the other side."
    return reasons


def _conclusion(agent: str, baselines: dict[str, Any], facts: int) -> str:
    if facts < _FEW_FACTS:
        return "So few test events cannot tell these apart. Add more events."
    rivals = {name: result for name, result in baselines.items() if name != agent}
    name = min(rivals, key=lambda name: rivals[name]["lead"])
    lead, steps = rivals[name]["lead"], rivals[name].get("steps", facts)  # Earlier runs counted facts.
    if steps == 1:
        place = "behind" if lead < 0 else "ahead of"
        return (
            f"Here {agent} is {100 * abs(lead):.1f} points {place} {name}, but the test events fall in "
            "one time step, which is too few to tell that from chance."
        )
    by_chance = margin(rivals[name]["lead_error"], steps)
    by = f"{100 * abs(lead):.1f} points, give or take {100 * by_chance:.1f}"
    if lead > by_chance:
        which = f"both baselines: it leads the stronger one, {name}," if len(rivals) > 1 else name
        return f"Here {agent} is better than {which} by {by}."
    if lead < -by_chance:
        return f"Here {agent} is worse than {name}, by {by}. Trust the simple rule, or add more history."
    return f"Here {agent} is no better than {name}: they differ by {by}, which could be chance."
