"""What a user can say about an event table, in place of each guess."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError, choose, quoted, unknown
from tkgrl.data.timeline import UNITS, Time, Timeline

ROLES = ("subject", "relation", "object", "time")
EDGE_ROLES = ("subject", "object", "time")  # Of a table without a relation.
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "double colon": "::", "space": " "}
_DELIMITER_BYTES = 4  # The most that DuckDB takes.


def listed(value: Any) -> list[Any]:
    """The items of a list, or of a text that has commas between them."""
    if isinstance(value, str):
        row = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True), [])
        return [item.strip() for item in row]
    return list(value) if isinstance(value, Sequence) else [value]


@dataclass(frozen=True)
class TableOptions:
    """Each is also a flag. docs/tables.md says what is guessed when one is left out."""

    columns: str | Sequence[str | int] | None = None
    time_unit: str | None = None
    date_format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header_row: int | None = None
    split: str | Sequence[Time | float] | None = None
    skip_bad_rows: bool = False
    two_sided: bool = False
    blank_actor: str | None = None
    end: str | int | None = None
    keep: str | Sequence[str | int] | None = None
    entities: Any = None
    undirected: bool = False
    missing: str | Sequence[str] | None = None
    overlap: str | None = None
    background: Any = None
    relations: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in ("time_unit", "date_format", "delimiter", "encoding", "blank_actor"):
            if not isinstance(getattr(self, name), str | None):
                raise UserError(f"{name} must be text, not {quoted(getattr(self, name))}.")
        for name in ("skip_bad_rows", "two_sided", "undirected"):
            if not isinstance(getattr(self, name), bool):
                raise UserError(f"{name} must be true or false, not {quoted(getattr(self, name))}.")
        if self.blank_actor and self.blank_actor.isspace():
            raise UserError("--blank-actor takes a name for the missing actor, such as Nobody.")
        if self.undirected and self.two_sided:
            raise UserError("Give --undirected or --two-sided, not both: two sides cannot change places.")
        if self.overlap is not None:
            choose("overlap", self.overlap, ("merge", "replace", "add"))
        if self.columns is not None and not (
            "time" in self.roles and self.roles.keys() & {"subject", "object"}
        ):
            raise UserError(
                "--columns takes the names or positions of SUBJECT,RELATION,OBJECT,TIME, or without a "
                f"relation of SUBJECT,OBJECT,TIME; not {quoted(self.columns)}."
            )
        if self.time_unit is not None:
            choose("time unit", self.time_unit, UNITS)
        if self.header_row is not None:
            limits.check_count("--header-row", self.header_row, 0, limits.ROWS)
        mark = "," if self.separator is None else self.separator
        if not 0 < len(mark.encode(errors="replace")) <= _DELIMITER_BYTES or set(mark) & set('"\r\n'):
            names = ", ".join(DELIMITERS)
            raise UserError(
                f"--delimiter takes up to four characters or {names}; not {quoted(self.delimiter)}."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UserError(f"Unknown encoding {quoted(self.encoding)}. Try cp1252 or utf-16.") from None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """The options in `values`, in which an unknown key is an error."""
        for key in values:
            if key not in OPTIONS:
                raise unknown("option", key, OPTIONS)
        return cls(**values)

    @property
    def roles(self) -> dict[str, str | int]:
        """The column that `columns` gives to each role. One that it leaves empty is not in the table."""
        columns = listed(self.columns)
        roles = {len(ROLES): ROLES, len(EDGE_ROLES): EDGE_ROLES}.get(len(columns), ())
        return {
            role: column for role, column in zip(roles, columns, strict=False) if column not in ("", None)
        }

    @property
    def missing_marks(self) -> tuple[str, ...] | None:
        """The texts that count as an empty cell, unless that is left to be guessed."""
        if self.missing is None:
            return None
        return () if self.missing == "none" else tuple(map(str, listed(self.missing)))

    @property
    def separator(self) -> str | None:
        """The characters that `delimiter` is or names."""
        if self.delimiter is None:
            return None
        return (DELIMITERS | {r"\t": "\t", "pipe": "|"}).get(self.delimiter.lower(), self.delimiter)

    def on(self, timeline: Timeline) -> Self:
        """For times that must fit `timeline`. Where that has no dates, 2014 is no year."""
        return self if timeline.unit or self.date_format else replace(self, date_format="number")

    def refuse(self, *names: str, because: str) -> None:
        """Refuse whichever of the options `names` was given."""
        for name in names:
            if getattr(self, name) is not None and getattr(self, name) is not False:
                raise UserError(f"Leave out --{name.replace('_', '-')}: {because}.")


OPTIONS = tuple(field.name for field in fields(TableOptions))
FOR_TRAINING = ("background", "relations")  # These shape a run, and say nothing of how a table is read.
