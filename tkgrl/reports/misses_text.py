"""The causes of a split's misses, for a terminal."""

from typing import Any

from tkgrl._utils.errors import printable

_RELATIONS_SHOWN, _NAME_WIDTH = 15, 34
# For each cause, the heading of its column and what it means.
CAUSES = {
    "new_entity": ("new", "the answer, or the entity given, had no earlier fact"),
    "too_far": ("too far", "the answer was more hops away than a walk is long"),
    "time_rule": ("time rule", "every path that is short enough breaks a rule on time"),
    "action_cap": ("action cap", "every path that is allowed has a fact that was not on offer"),
    "pruned": ("pruned", "a path was on offer, and the search dropped it"),
    "outranked": ("outranked", "the answer was within reach, and another scored as high or higher"),
}


def misses_text(metrics: dict[str, Any]) -> str:
    """For the `metrics` of one split, which have `misses`."""
    rows = list(metrics["misses"].items())
    shown = dict(rows[:_RELATIONS_SHOWN])
    lines = [
        "Misses: the queries whose answer was not ranked first, by the first cause that holds",
        f"{'':<{_NAME_WIDTH}}{'queries':>9}" + "".join(f"{heading:>12}" for heading, _ in CAUSES.values()),
        _row("all", [counts for _, counts in rows]),
        *(_row(f"  {relation}", [counts]) for relation, counts in shown.items()),
    ]
    if rest := [counts for _, counts in rows[_RELATIONS_SHOWN:]]:
        lines.append(_row(f"  {len(rest):,} more relation(s)", rest))
    for cause, about in metrics["miss_causes"].items():
        heading, meaning = CAUSES[cause]
        share = about["queries"] / metrics["queries"]
        lines += ["", f"{heading.capitalize()}, {share:.1%} of the queries: {meaning}."]
        lines.append(f"  What would help: {about['remedy']}.")
        lines += map(_example, about["examples"])
    return "\n".join(map(printable, lines))


def _row(label: str, parts: list[dict[str, int]]) -> str:
    label = label if len(label) < _NAME_WIDTH else f"{label[: _NAME_WIDTH - 4]}..."
    queries, *counts = (sum(part[key] for part in parts) for key in ("queries", *CAUSES))
    return f"{label:<{_NAME_WIDTH}}{queries:>9,}" + "".join(f"{count:>12,}" for count in counts)


def _example(example: dict[str, Any]) -> str:
    asked = example | {example["side"]: "?"}
    time = "" if example["time"] is None else f"{example['time']}  "
    return (
        f"    {time}{asked['subject']} --[{asked['relation']}]--> {asked['object']}  was "
        f"{example[example['side']]}, at rank {example['rank']:,g}; first came {example['top_answer']}"
    )
