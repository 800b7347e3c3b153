"""Results as a notebook shows them, and as data frames."""

import html
from collections.abc import Iterable
from typing import Any

from tkgrl._utils.errors import extra


class Displayed:
    """Shows itself in a notebook as its page, and elsewhere in IPython as its text."""

    def to_html(self) -> str:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        # In a frame, so that the page's style and the notebook's leave each other alone.
        style = "width: 100%; height: 36rem; border: 1px solid #8884; resize: vertical"
        page = html.escape(self.to_html())
        return f'<iframe title="Forecast" sandbox style="{style}" srcdoc="{page}"></iframe>'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def frame(columns: list[str], rows: Iterable[list[Any]]) -> Any:
    return extra("pandas", "frames").DataFrame(list(rows), columns=columns)
