"""What it means when two tables hold the same rows: one event told twice, or two events alike."""

import numpy as np

from tkgrl._utils.arrays import Bools, Ints, unique_rows
from tkgrl._utils.errors import UserError, spelled
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import among

_OVER_CHANCE = 4  # So many times as many shared rows as chance would give show that the tables overlap.
_SAMPLE = 20_000  # Rows of a table in which its own duplicates are counted.


def unmatched(events: Ints, others: Ints) -> Bools:
    """Which of `events` [E, 4] are left over when each row of `others` has taken one that is equal to it."""
    others = others[among(others, events)]
    distinct, numbers = unique_rows(np.concatenate([others, events]))
    taken = np.bincount(numbers[: len(others)], minlength=len(distinct))
    numbers = numbers[len(others) :]
    order = np.argsort(numbers, kind="stable")
    copies = np.empty(len(events), dtype=np.int64)  # How many equal ones come before each.
    copies[order] = np.arange(len(events)) - np.searchsorted(numbers[order], numbers[order])
    return copies >= taken[numbers]


def duplicate_share(*tables: Ints) -> float:
    """How often a row is the same as another one of its own table, going by their latest rows."""
    latest = [rows[rows[:, STEP] >= np.sort(rows[:, STEP])[-_SAMPLE:][0]] for rows in tables if len(rows)]
    return 1 - sum(len(unique_rows(rows)[0]) for rows in latest) / sum(map(len, latest))


def clear_reading(older: Ints, newer: Ints, covered: Bools, duplicates: float) -> str | None:
    """`add` or `merge`, as `--overlap` takes them, or None if the rows leave a doubt.

    older: the rows of the older table within the period of the newer.
    covered: those of them at times that the newer spans whole.
    duplicates: the tables' `duplicate_share`.
    """
    lacking = unmatched(older, newer)
    shared = int((~lacking).sum())
    gaps = int((lacking & covered).sum())
    if not shared:
        return "add"
    if 0 < gaps < covered.sum() / 2:  # A new edition that takes rows back, or just an incomplete one.
        return None
    in_both_periods = int((newer[:, STEP] <= older[:, STEP].max()).sum())
    agree = shared in (len(newer), max(len(older), in_both_periods)) or (covered.any() and not gaps)
    by_chance = duplicates * min(len(older), in_both_periods)
    return "merge" if agree or shared > _OVER_CHANCE * by_chance else None


def which_reading(older: Ints, newer: Ints, covered: Bools, older_name: str, newer_name: str) -> UserError:
    lacking = unmatched(older, newer)
    merge, add, replace = (
        spelled(f"--overlap {way}", f"overlap={way!r}") for way in ("merge", "add", "replace")
    )
    return UserError(
        f"{newer_name} repeats {(~lacking).sum():,} event(s) of {older_name}, and lacks "
        f"{(lacking & covered).sum():,} of its period. Give {merge} to count the repeated ones once, "
        f"{replace} to also drop those that it lacks, or {add} if all are events of their own."
    )


def superseded(tables: list[Ints], names: list[str], reading: str | None) -> Bools:
    """Which rows of all `tables` a newer table states again, or takes back. Newer is to end later."""
    gone = [np.zeros(len(rows), dtype=bool) for rows in tables]
    periods = {
        number: (rows[:, STEP].min(), rows[:, STEP].max()) for number, rows in enumerate(tables) if len(rows)
    }
    order = sorted(periods, key=lambda number: periods[number][1])
    for place, new in enumerate(order):
        first, newer = periods[new][0], tables[new]
        earlier = [old for old in order[:place] if periods[old][1] >= first and reading != "add"]
        within = [np.flatnonzero((tables[old][:, STEP] >= first) & ~gone[old]) for old in earlier]
        if not sum(map(len, within)):
            continue
        older = np.concatenate([tables[old][rows] for old, rows in zip(earlier, within, strict=True)])
        # A table may start in the middle of its first time, unless the others start no earlier.
        covered = (older[:, STEP] > first) | all(periods[old][0] >= first for old in earlier)
        chosen = reading or clear_reading(older, newer, covered, duplicate_share(newer, tables[earlier[-1]]))
        if chosen is None:
            raise which_reading(
                older, newer, covered, " and ".join(names[old] for old in earlier[-3:]), names[new]
            )
        if chosen != "add":
            dropped = ~unmatched(older, newer) | (covered if chosen == "replace" else False)
            parts = np.split(dropped, np.cumsum(list(map(len, within)))[:-1])
            for old, rows, part in zip(earlier, within, parts, strict=True):
                gone[old][rows[part]] = True
    return np.concatenate(gone)
