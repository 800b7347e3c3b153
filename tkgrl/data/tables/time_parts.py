"""Times that are spread over several columns, such as year, month and day, or a date and its hour."""

import re

import numpy as np

from tkgrl.data.tables.source import Column


def part_roles(role: str, positions: list[int]) -> dict[str, int]:
    """The first of `positions` under `role`, and the others under `role+1` and so on."""
    return {f"{role}+{number}" if number else role: position for number, position in enumerate(positions)}


def with_whole_times(columns: dict[str, Column]) -> dict[str, Column]:
    """`columns`, with the parts of a time, or of an end, made into one."""
    for role in ("time", "end"):
        later = [columns.pop(name) for name in list(columns) if name.startswith(f"{role}+")]
        if later and role in columns:
            parts, codes = [columns[role], *later], columns[role].codes
            for part in later:
                pairs = codes.astype(np.int64) * len(part.texts) + part.codes
                _, examples, codes = np.unique(pairs, return_index=True, return_inverse=True)
            cells = zip(*([texts[code] for code in codes[examples]] for texts, codes in parts), strict=True)
            columns[role] = Column(list(map(_whole_time, cells)), codes.astype(np.int32))
    return columns


def _whole_time(cells: tuple[str, ...]) -> str:
    is_date = len(cells[0]) > 4 and not cells[0].isalpha()
    day, clock = (cells[:1], cells[1:]) if is_date else (cells[:3], cells[3:])
    if not cells[0]:
        return ""
    hours = ":".join(cell.rpartition("T")[2] if "-" in cell[:5] else cell.zfill(2) for cell in clock if cell)
    if hours.isdigit():  # An hour, or an hour and its minutes, as in 930.
        hours = f"{hours}:00" if len(cells[-1]) <= 2 else f"{hours[:-2]:0>2}:{hours[-2:]}"
    date = "-".join(cell and cell.zfill(2) for cell in day)
    return f"{re.sub('T00:00(:00)?$', '', date)} {hours}" if hours else date
