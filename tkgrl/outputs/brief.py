"""The brief, an outlook or a backtest as one HTML page that needs no script and no network."""

from typing import Any

from tkgrl.evidence.outlooks import BriefRecord, OutlookRecord
from tkgrl.outputs.page import render


def brief_page(brief: BriefRecord, origin: str = "") -> str:
    """The page of `brief`. `origin` is a line on what made it."""
    return render("brief.html", outlook=brief.likeliest, brief=brief, result=brief.backtest, origin=origin)


def outlook_page(outlook: OutlookRecord) -> str:
    return render("brief.html", outlook=outlook, brief=None, result=None)


def backtest_page(result: dict[str, Any]) -> str:
    return render("brief.html", outlook=None, brief=None, result=result)
