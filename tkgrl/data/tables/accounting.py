"""The cells of one or more tables by role, with every row used, or else counted."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain, compress, islice

import numpy as np

from tkgrl.core import limits
from tkgrl.core.arrays import Bools, Ints
from tkgrl.core.errors import DataWarning, UserError, quoted, spelled
from tkgrl.data.tables.naming import whole_ids
from tkgrl.data.tables.source import Column, Layout, Source, too_many_rows
from tkgrl.data.tables.times import BadTime, Times


class Rows:
    """Row i of `columns` is the i-th that fits its table's layout. It stays `used` until it is left out.

    A role that one of the `tables` lacks is empty there. An error lists the first `shown` bad rows.
    """

    def __init__(self, tables: Sequence[tuple[Source, Layout]], shown: int = 5) -> None:
        self.tables, self._shown = tables, shown
        self.name = tables[0][0].name + (f" and {len(tables) - 1} more" if tables[1:] else "")
        self.bad, self._details, self.notes = Counter[str](), dict[int, str](), list[str]()
        parts, headers = zip(*(self._read(*table) for table in tables), strict=True)
        self._sizes, self.used = list(map(len, headers)), ~np.concatenate(headers)
        self.total, self.repeated_headers = len(self.used) + self.bad.total(), int((~self.used).sum())
        if self.total > limits.ROWS:
            raise too_many_rows(self.name)
        self._mend_float_ids(parts)
        self.columns = {
            role: joined(
                [part.get(role) or filled_with("", n) for part, n in zip(parts, self._sizes, strict=True)]
            )
            for role in dict.fromkeys(chain.from_iterable(parts))
        }

    def _read(self, source: Source, layout: Layout) -> tuple[dict[str, Column], Bools]:
        """The cleaned columns of one table, and which of its rows repeat the header."""
        source.faults = Counter()
        columns = [Column(list(map(source.clean, texts)), codes) for texts, codes in source.columns(layout)]
        self.bad += source.faults
        self.notes += source.notes
        if comments := len(source.comments.keys() - {layout.header and layout.header[0]}):
            self.notes.append(f"{comments:,} comment line(s) are skipped")
        headers = np.full(len(columns[0].codes), layout.header is not None)
        for column, position in zip(columns, layout.positions, strict=True):
            if layout.header and headers.any():
                headers &= _holding(column, {layout.header[1][position]})
        return dict(zip(layout.roles, columns, strict=True)), headers

    def _mend_float_ids(self, parts: Sequence[dict[str, Column]]) -> None:
        for roles in (("subject", "object"), ("relation",)):
            places = [(part, role) for part in parts for role in roles if role in part]
            for part, role in places:
                elsewhere = (text for other, name in places for text in other[name].texts)
                if (whole := whole_ids(part[role].texts, elsewhere)) is not part[role].texts:
                    part[role] = Column(whole, part[role].codes)
                    self.notes.append(
                        f"the {role} ids end in .0, which is dropped so that they match the others"
                    )

    def holding(self, role: str, texts: Collection[str]) -> Bools:
        """The used rows in which `role` is one of `texts`."""
        return _holding(self.columns[role], set(texts)) & self.used

    def cell(self, role: str, row: int) -> str:
        return self.columns[role].texts[self.columns[role].codes[row]]

    def column(self, *roles: str) -> Column:
        """The cells of the used rows, one role after another, without the texts that none of them holds."""
        chosen = slice(None) if self.used.all() else self.used
        texts, codes = joined(
            [Column(texts, codes[chosen]) for texts, codes in map(self.columns.__getitem__, roles)]
        )
        held = np.zeros(len(texts), dtype=bool)
        held[codes] = True
        if held.all():
            return Column(texts, codes)
        return Column(list(compress(texts, held.tolist())), (np.cumsum(held, dtype=np.int32) - 1)[codes])

    def used_by_table(self) -> list[int]:
        return [int(part.sum()) for part in np.split(self.used, np.cumsum(self._sizes)[:-1])]

    def reject(self, rows: Bools | Ints, cause: str, detail: Callable[[int], str]) -> None:
        """Leave out the used ones of `rows` as bad. `detail` says what is wrong with one."""
        numbers = np.flatnonzero(rows) if rows.dtype == bool else rows
        numbers = numbers[self.used[numbers]]
        self._details |= {row: detail(row) for row in numbers[: self._shown].tolist()}
        self.bad += Counter({cause: len(numbers)})
        self.used[numbers] = False

    def settle(self, skip_bad_rows: bool, most: float = 0.5) -> None:
        """Refuse the bad rows or, if they may be skipped and are at `most` that share, warn of them."""
        if not (count := self.bad.total()):
            return
        share, tolerable = (
            f"{count:,} of {self.total:,} row(s)",
            count <= most * self.total and self.used.any(),
        )
        if skip_bad_rows and tolerable:
            causes = ", ".join(f"{rows:,} with {cause}" for cause, rows in self.bad.most_common())
            return self.warn(f"skipped {share} of {self.name} as bad: {causes}")
        listed, last = [], None
        for source, line, detail in islice(filter(lambda row: row[2], self.lines()), min(count, self._shown)):
            listed.append(
                f"{f'{source.line_word} {line}' if source is last else source.place(line)}: {detail}"
            )
            last = source
        remedy = f"Mend them, or leave them out with {spelled('--skip-bad-rows', 'skip_bad_rows=True')}."
        if not tolerable:
            remedy = "That is too many to skip. Mend them, or check --columns, --delimiter and --date-format."
        listing = "; ".join(item.rstrip(".") for item in listed) + "; and more" * (count > len(listed))
        raise UserError(f"{share} are bad. {listing}{'.' * (listing[-1] != '?')} {remedy}")

    def lines(self) -> Iterator[tuple[Source, int, str]]:
        """Each row's table and line, and what is wrong with it, if anything. It reads the tables again."""
        row = 0
        for source, layout in self.tables:
            for line, cells in source.rows(layout.first_line):
                fault = source.misfit(layout, cells)
                yield source, line, fault.detail if fault else self._details.get(row, "")
                row += fault is None

    def place(self, row: int) -> str:
        """The file and line of a row."""
        table = int(np.searchsorted(np.cumsum(self._sizes), row, side="right"))
        source, layout = self.tables[table]
        return source.place(source.line_of(layout, row - sum(self._sizes[:table])))

    def first_place(self, roles: Sequence[str], text: str) -> str:
        """That of the first used row in which one of `roles` is `text`."""
        return self.place(int(np.logical_or.reduce([self.holding(role, {text}) for role in roles]).argmax()))

    def warn(self, caution: str) -> None:
        self.notes.append(caution)
        warnings.warn(caution, DataWarning, stacklevel=6)

    def read_times(self, roles: Sequence[str], read: Callable[[list[str]], Times]) -> tuple[Column, Times]:
        """The cells of `roles`, and what `read` makes of their texts once the bad ones are left out."""
        while True:
            stamps = self.column(*roles)
            try:
                return stamps, read(stamps.texts)
            except BadTime as error:
                if not error.alike:
                    raise UserError(f"{self.first_place(roles, error.text)}: {error}") from None
                for role in roles:
                    detail = partial(self._cell_fault, role, error.cause)
                    self.reject(self.holding(role, error.alike), "a time that cannot be read", detail)

    def _cell_fault(self, role: str, cause: str, row: int) -> str:
        return f"the {role} {quoted(self.cell(role, row))} {cause}"


def _holding(column: Column, texts: set[str]) -> Bools:
    if texts.isdisjoint(column.texts):
        return np.zeros(len(column.codes), dtype=bool)
    return np.array([cell in texts for cell in column.texts])[column.codes]


def filled_with(text: str, rows: int) -> Column:
    return Column([text], np.zeros(rows, dtype=np.int32))


def joined(columns: Sequence[Column]) -> Column:
    """`columns` end to end."""
    if len(columns) == 1:
        return columns[0]
    starts = np.cumsum([0, *(len(column.texts) for column in columns)], dtype=np.int32)
    codes = np.concatenate([column.codes + start for column, start in zip(columns, starts, strict=False)])
    return Column(list(chain.from_iterable(column.texts for column in columns)), codes)
