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


def _row(label: str, metrics: dict[str, Any]) -> str:
    figures = ("-" if metrics[name] is None else f"{100 * metrics[name]:.2f}" for name in METRICS)
    return f"{label:<28}{''.join(f'{figure:>9}' for figure in figures)}{metrics['queries']:>11,}"


def metrics_table(result: dict[str, Any], in_parts: bool) -> str:
    """The splits of `result`, shaped like `metrics.json`, in percent and above their protocol."""
    lines = [f"{'':<28}{'MRR':>9}{'Hits@1':>9}{'Hits@3':>9}{'Hits@10':>9}{'queries':>11}"]
    for split in ("valid", "test"):
        if split in result:
            lines.append(_row(split, result[split]))
            parts = (part for part in _PARTS if in_parts and part in result[split])
            lines += [_row(f"  {_PARTS[part]}", result[split][part]) for part in parts]
    protocol = result["protocol"]
    data = printable(protocol["dataset"]) + (" (synthetic)" if protocol["synthetic"] else "")
    lines.append(
        f"Protocol: {protocol['filter']} filter, {protocol['history']} history, "
        f"{protocol['directions']} directions, {protocol['candidates']}, {protocol['ties']} rank of ties"
    )
    lines.append(f"Model: {printable(result['agent'])}. Data: {data}, fingerprint {protocol['fingerprint']}")
    return "\n".join(lines)
