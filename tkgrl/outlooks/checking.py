"""Scoring a saved outlook against the events that followed."""

import json
import warnings
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.errors import DataWarning, UserError, spelled
from tkgrl._utils.files import checked_path
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset
from tkgrl.outlooks.occurrences import Occurrences
from tkgrl.outlooks.outlook import Outlook

_NAMES, _SHARES = ("subject", "relation", "object"), ("chance", "base_rate")
_PAUSES_COMPARED, _FEWEST_PAUSES = 400, 20
_UNBELIEVABLE = 2  # Times the longest of those.


def checked_against(outlook: Mapping[str, Any], data: Dataset, known: Occurrences) -> dict[str, Any]:
    timeline, end = data.timeline, data.forecast_step
    if outlook.get("step", timeline.step_name) != timeline.step_name:
        raise UserError(
            f"The outlook has steps of {outlook['step']}, and {data.name} of {timeline.step_name}. "
            "Check it with the run or the --time-unit that made it."
        )
    start = timeline.step(outlook["time"])
    within = outlook["within"]
    last = timeline.label(end - 1)
    remedy = f"Add the events that followed with {spelled('--events', 'with_events')}."
    if end <= start:
        raise UserError(f"The events end on {last}, before the outlook's window. {remedy}")
    cautions = list(data.cautions)
    if end < start + within:
        cautions.append(f"The events end on {last}, within the window, so more may yet happen. {remedy}")
        warnings.warn(cautions[-1], DataWarning, stacklevel=3)
    gap = _gap(known, start, min(start + within, end))
    if gap is not None:
        cautions.append(
            f"There is no event at all from {timeline.label(gap[0])} to {timeline.label(gap[1])}, which is "
            "far longer than "
            f" any earlier pause. So events that were not seen are left unscored. {remedy}"
        )
        warnings.warn(cautions[-1], DataWarning, stacklevel=3)
    triples = [
        [
            data.entities.find(event["subject"], "subject"),
            data.relations.find(event["relation"]),
            data.entities.find(event["object"], "object"),
        ]
        for event in outlook["events"]
    ]
    events: list[dict[str, Any]] = [
        {key: event[key] for key in (*_NAMES, *_SHARES)}
        | (
            {"happened": True, "on": timeline.label(step)}
            if step < start + within
            else {"happened": None if gap else False}
        )
        for event, step in zip(
            outlook["events"], known.next_step(np.array(triples), start).tolist(), strict=True
        )
    ]
    return {
        "time": timeline.label(start),
        "until": timeline.label(start + within - 1),
        "within": within,
        "cautions": cautions,
        **_scores(events, gap is None),
        "events": events,
    }


def running_scorecard(outlooks: list[Mapping[str, Any]], data: Dataset, known: Occurrences) -> dict[str, Any]:
    """The `checks` of those whose window has ended, oldest first, and their sums. The others are `open`."""
    starts = [data.timeline.step(outlook["time"]) for outlook in outlooks]
    checks = [
        checked_against(outlook, data, known)
        for start, outlook in sorted(zip(starts, outlooks, strict=True), key=lambda pair: pair[0])
        if start + outlook["within"] <= data.forecast_step
    ]
    events = [event for check in checks if check["brier"] is not None for event in check["events"]]
    return {
        "events": len(events),
        **_scores(events, bool(events)),
        "open": len(outlooks) - len(checks),
        "cautions": list(dict.fromkeys(caution for check in checks for caution in check["cautions"])),
        "checks": checks,
    }


def _scores(events: list[dict[str, Any]], are_known: bool) -> dict[str, Any]:
    brier, base_rate_brier = (
        fmean((event[key] - event["happened"]) ** 2 for event in events) if are_known else None
        for key in _SHARES
    )
    return {
        "happened": sum(bool(event["happened"]) for event in events),
        "foreseen": sum(event["chance"] for event in events),
        "brier": brier,
        "base_rate_brier": base_rate_brier,
    }


def _gap(known: Occurrences, start: int, end: int) -> tuple[int, int] | None:
    """The first and last step of any silence of the whole table that its past makes unbelievable."""
    steps = np.unique(known.facts[:, STEP])
    first = np.searchsorted(steps, start)
    pauses = np.diff(steps)
    earlier, within = (
        pauses[: max(first - 1, 0)][-_PAUSES_COMPARED:],
        pauses[first - 1 : np.searchsorted(steps, end)],
    )
    if len(earlier) < _FEWEST_PAUSES or not len(within) or within.max() <= _UNBELIEVABLE * earlier.max():
        return None
    before = first - 1 + within.argmax()
    if steps[before + 1] <= start:  # It was over by the window's start.
        return None
    return int(steps[before]) + 1, int(steps[before + 1]) - 1


def read_outlook(saved: Any) -> Mapping[str, Any]:
    """An outlook as plain data, from itself, its `to_dict()` or a file of that."""
    name = "This"
    try:
        if isinstance(saved, Outlook):
            saved = saved.to_dict()
        elif not isinstance(saved, Mapping):
            name = str(file := checked_path(saved, "A saved outlook"))
            saved = json.loads(file.read_bytes())
        is_sound = isinstance(saved["time"], str | int) and all(
            all(isinstance(event[key], str) for key in _NAMES)
            and all(0 <= event[key] <= 1 for key in _SHARES)
            for event in saved["events"]
        )
        limits.check_count("within", saved["within"], 1, limits.STEPS)
    except (ValueError, KeyError, TypeError, RecursionError):
        is_sound = False
    if not is_sound:
        raise UserError(f"{name} is not an outlook. Save one with: tkgrl outlook RUN --json > FILE")
    if not saved["events"]:
        raise UserError(f"{name} has no events, so there is nothing to check.")
    return saved
