"""How an event table was read: what `describe` accounts for, and what a run remembers for newer files."""

from collections.abc import Mapping
from dataclasses import dataclass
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

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> Self:
        """From JSON, which has lists for tuples."""
        return cls(**{**saved, "columns": tuple(saved["columns"]), "positions": tuple(saved["positions"])})
