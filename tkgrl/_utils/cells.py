"""Keeping text from acting as a formula in a spreadsheet."""

import unicodedata
from typing import Any

from tkgrl._utils.errors import printable


def as_text(cell: Any) -> Any:
    """`cell`, after an apostrophe if a spreadsheet would otherwise take it for a formula."""
    if not isinstance(cell, str):
        return cell
    is_formula = unicodedata.normalize("NFKC", cell).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{printable(cell)}" if is_formula else printable(cell)
