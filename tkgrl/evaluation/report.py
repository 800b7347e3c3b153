"""Metrics as a table for people."""

from typing import Any

from tkgrl.errors import printable
from tkgrl.evaluation.metrics import METRICS

_PARTS = {
    "object": "asking for the object",
    "subject": "asking for the subject",
    "seen": "both entities in training",
    "unseen": "an entity not in training",
    "best_ties": "if ties are won",
    "worst_ties": "if ties are lost",
}
_CONTROLS = {"swapped_support": "with the support swapped", "recent_partners": "recent partners instead"}
_TIMERS = {"model": "the model", "median_gap": "the median gap", "hawkes": "a Hawkes process"}


def _row(label: str, metrics: dict[str, Any]) -> str:
    figures = ("-" if metrics[name] is None else f"{100 * metrics[name]:.2f}" for name in METRICS)
    return f"{label:<28}{''.join(f'{figure:>9}' for figure in figures)}{metrics['queries']:>11,}"


def _time_lines(metrics: dict[str, Any]) -> list[str]:
    lines = ["", f"{'Slice':<37}{'mean rank':>9}{'spread':>9}{'Hits@10':>9}{'queries':>11}"]
    for part in metrics["slices"]:
        figures = f"{part['mean_rank']:>9.1f}{part['rank_deviation']:>9.1f}{100 * part['hits@10']:>9.2f}"
        lines.append(f"{'{from} to {to}'.format_map(part):<37}{figures}{part['queries']:>11,}")
    times = metrics["time"]
    lines += ["", f"{'Next occurrence':<37}{'MAE':>9}{'in the 80% interval':>22}{'width':>7}"]
    for name, label in _TIMERS.items():
        own = times[name]
        interval = f"{own['coverage']:>22.0%}{own['interval']:>7.1f}" if "coverage" in own else ""
        lines.append(f"  {label:<35}{own['mae']:>9.2f}{interval}")
    asked = "from the fact's previous occurrence in the split, or its start; given that it comes within it"
    return [
        *lines,
        f"In steps of {times['step']}, over {times['events']:,} distinct facts. Each is asked {asked}",
        "",
    ]


def protocol_lines(protocol: dict[str, Any], agent: str | None = None) -> list[str]:
    """What stands beside any figure."""
    task, history = protocol.get("task", "entity"), protocol["history"]
    parts = [f"{task} task"] * (task != "entity") + [
        f"{protocol['filter']} filter",
        f"{history} history" if history.endswith("-step") else history,
        f"{protocol['directions']} directions",
        protocol["candidates"],
        f"{protocol['ties']} rank of ties",
    ]
    if task == "one-shot":
        parts.append(
            "assignment {assignment} of relations with {least_facts} to {most_facts} facts".format_map(
                protocol
            )
        )
    data = printable(protocol["dataset"]) + (" (synthetic)" if protocol["synthetic"] else "")
    model = "" if agent is None else f"Model: {printable(agent)}. "
    return [f"Protocol: {', '.join(parts)}", f"{model}Data: {data}, fingerprint {protocol['fingerprint']}"]


def metrics_table(result: dict[str, Any], in_parts: bool) -> str:
    """The splits of `result`, shaped like `metrics.json`, in percent and above their protocol."""
    lines = [f"{'':<28}{'MRR':>9}{'Hits@1':>9}{'Hits@3':>9}{'Hits@10':>9}{'queries':>11}"]
    for split in ("valid", "test"):
        if split in result:
            lines.append(_row(split, result[split]))
            parts = (part for part in _PARTS if in_parts and part in result[split])
            lines += [_row(f"  {_PARTS[part]}", result[split][part]) for part in parts]
            lines += [
                _row(f"  {label}", result[split][name])
                for name, label in _CONTROLS.items()
                if name in result[split]
            ]
    last, protocol = result.get("test") or result["valid"], result["protocol"]
    if "time" in last:
        lines += _time_lines(last)
    if "mrr_by_relation" in last:
        lines.append(f"Mean MRR of its {last['relations']} relation(s): {100 * last['mrr_by_relation']:.2f}")
    return "\n".join(lines + protocol_lines(protocol, result["agent"]))
