"""The brief, an outlook or a backtest as one HTML page that needs no script and no network."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tkgrl.outputs.page import render

if TYPE_CHECKING:
    from tkgrl.answering.outlook import Brief, Outlook


def brief_page(brief: Brief, origin: str = "") -> str:
    """The page of `brief`. `origin` is a line on what made it."""
    return render("brief.html", outlook=brief.likeliest, brief=brief, result=brief.backtest, origin=origin)


def outlook_page(outlook: Outlook) -> str:
    return render("brief.html", outlook=outlook, brief=None, result=None)


def backtest_page(result: dict[str, Any]) -> str:
    return render("brief.html", outlook=None, brief=None, result=result)
