"""How an event table was read: what `describe` accounts for, and what a run remembers for newer files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class TableRecord:
    columns: tuple[str | int, ...]  # As `--columns` could name them.
    positions: tuple[int, ...]  # From 0.
    width: int
    has_header: bool
    date_format: str | None
    date_order: str | None  # Such as "dmy".
    rows: int  # Below the header, and not blank.
    empty_actor_rows: int
    repeated_headers: int
    roles: tuple[str, ...] = ("subject", "relation", "object", "time")  # Of `columns` and `positions`.
    blank_actor: str | None = None
    end: str | int | None = None
    keep: tuple[str | int, ...] = ()
    bad_rows: Mapping[str, int] = field(default_factory=dict, hash=False)  # By cause.
    overlapping_rows: int = 0  # That gave way to those of a newer file.
    missing: tuple[str, ...] | None = None  # What `--missing` named, if it was given.
    last_time: int | None = None  # Of any row, which may lie within a step. In minutes since 1970, if dated.

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> Self:
        """From JSON, which has lists for tuples."""
        return cls(
            **{**saved, **{key: tuple(value) for key, value in saved.items() if isinstance(value, list)}}
        )
