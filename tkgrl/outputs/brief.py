"""The brief, and a backtest alone, as one HTML page that needs no script and no network."""

from typing import Any

from tkgrl.evidence.outlooks import BriefRecord
from tkgrl.outputs import outlook_text
from tkgrl.outputs.page import template


def brief_page(brief: BriefRecord, origin: str = "") -> str:
    """The page of `brief`. `origin` is a line on what made it."""
    return template("brief.html").render(
        brief=brief, result=brief.backtest, origin=origin, words=outlook_text
    )


def backtest_page(result: dict[str, Any]) -> str:
    return template("brief.html").render(brief=None, result=result, origin="", words=outlook_text)
