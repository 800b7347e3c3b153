"""What the contents of an event table say against the way in which it was read."""

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.guessing import which_columns
from tkgrl.data.tables.headers import end_positions
from tkgrl.data.tables.source import Column
from tkgrl.data.tables.stamps import Stamps
from tkgrl.data.timeline import DAY, NUMBER

_SAMPLE = 20_000  # Rows in which a pair in both orders is looked for.
_LEAST_ROWS = 10  # Fewer say nothing of how pairs are written.
_STRAY_GAP, _STRAY_SHARE = 10, 0.01  # Times the span of the other events, and the share of the times.


def check_columns(
    rows: Rows, actors: Column, relations: list[str], two_sided: bool, undirected: bool
) -> None:
    """Refuse guessed columns that their contents belie, and point out a flag that may be missing."""
    layout = rows.tables[0][1]
    names = np.array(actors.texts, dtype=object)
    subjects, objects = np.split(actors.codes, 2)
    acts, suffers = np.zeros((2, len(names)), dtype=bool)
    acts[subjects], suffers[objects] = True, True
    if layout.guessed and suffers.sum() < len(relations):
        are_actors = 2 * suffers.sum() < len(relations) and set(relations).intersection(names[acts])
        if are_actors or all(map(NUMBER.fullmatch, names[suffers])):
            cause = f"The second has {len(relations):,} values, and the third only {suffers.sum():,}"
            raise UserError(f"{which_columns(rows.name)} {cause}: 1,3,2,4 makes that the relation.")
    if two_sided or undirected:
        return
    shared = int((acts & suffers).sum())
    if shared and len(subjects) >= _LEAST_ROWS and _in_one_order(subjects, objects, len(names)):
        rows.notes.append("pairs occur in one order only; if the order means nothing, give --undirected")
    if end_positions([str(layout.name(position)) for position in layout.positions.values()]):
        return
    if not shared:
        rows.notes.append(
            "no subject is also an object; if none can be, --two-sided keeps answers to their side"
        )
    elif all(name.isdigit() for name in names):
        rows.notes.append(
            f"{shared:,} id(s) are one entity as subject and as object; --two-sided keeps them apart"
        )


def _in_one_order(subjects: Ints, objects: Ints, entities: int) -> bool:
    # The sample is one of pairs, with all rows of each in either order.
    sample = ((subjects + objects) % (1 + len(subjects) // _SAMPLE) == 0) & (subjects != objects)
    one = subjects[sample].astype(np.int64)
    other = objects[sample].astype(np.int64)
    return bool(len(one)) and set((one * entities + other).tolist()).isdisjoint(
        (other * entities + one).tolist()
    )


def note_early_stray(rows: Rows, stamps: Stamps) -> None:
    """Warn of a first time that lies far before nearly all others. The dataset tells of a late one."""
    if len(values := stamps.times.values[held := stamps.held()]) < 4:
        return
    low, high = np.quantile(values, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
    inner = np.partition(values, [1, -2])
    low, high = max(low, inner[1]), min(high, inner[-2])
    if low - values.min() > _STRAY_GAP * max(high - low, 365 * DAY if stamps.times.dated else 100):
        code = int(np.flatnonzero(held)[values.argmin()])
        rows.warn(
            f"{stamps.place(code)}: {quoted(stamps.texts[code])} lies far from the other times; is it a slip?"
        )
