"""Metrics as a table for people."""

from typing import Any

from tkgrl.core.errors import printable
from tkgrl.data.dataset import Dataset
from tkgrl.evaluation.breakdowns import HEADINGS
from tkgrl.evaluation.metrics import METRICS
from tkgrl.evaluation.protocol import task_description
from tkgrl.registry import DEFAULT_TASK

_PARTS = {
    "object": "asking for the object",
    "subject": "asking for the subject",
    "seen": "both entities in training",
    "unseen": "an entity not in training",
    "best_ties": "if ties are won",
    "worst_ties": "if ties are lost",
}


def _row(label: str, metrics: dict[str, Any]) -> str:
    figures = ("-" if metrics[name] is None else f"{100 * metrics[name]:.2f}" for name in METRICS)
    return f"{label:<28}{''.join(f'{figure:>9}' for figure in figures)}{metrics['queries']:>11,}"


def _fitted(name: str) -> str:
    """A long name gets a line of its own, so that the figures stay in their columns."""
    return name if len(name) < 26 else f"{name}\n{'':28}"


def protocol_lines(protocol: dict[str, Any], agent: str | None = None) -> list[str]:
    """The protocol, the model and the data in words, to print beside any figure."""
    task, history = protocol.get("task", DEFAULT_TASK), protocol["history"]
    parts = [f"{task} task"] * (task != DEFAULT_TASK) + [
        f"{protocol['filter']} filter",
        f"{history} history" if history.endswith("-step") else history,
        f"{protocol['directions']} directions",
        protocol["candidates"],
        f"{protocol['ties']} rank of ties",
    ]
    parts += task_description(task).protocol_phrases(protocol)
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
    for by, own in (result.get("test") or result["valid"]).get("by", {}).items():
        lines += ["", HEADINGS[by], *(_row(f"  {_fitted(printable(part['part']))}", part) for part in own)]
    lines += task.report_lines(result.get("test") or result["valid"])
    cautions = [printable(f"Caution: {caution}") for caution in result.get("cautions", ())]
    return "\n".join([*lines, *protocol_lines(protocol, result["agent"]), *cautions])
