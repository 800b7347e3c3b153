"""What a request may ask, and its limits. No parameter is a file."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from tkgrl._utils.errors import printable
from tkgrl.data.tables.options import ROLES

BODY_BYTES, URL_BYTES = 1_000_000, 16_000
_TOP, _PATHS, _FACTS, _ITEMS, _IN_A_LINK = 1_000, 100, 100, 10_000, 200
USUAL_PATHS = 3  # Of `explain`.

Text = Annotated[str, Field(max_length=2_000)]


def _text(about: str) -> Any:
    return Field(None, description=about)


def _count_or_all(facts: Any) -> Any:
    """So that one message says it, and not one for each kind of value."""
    if facts not in (None, "all", *range(1, _FACTS + 1), *map(str, range(1, _FACTS + 1))):
        raise ValueError(f"must be a whole number from 1 to {_FACTS}, or all")
    return facts


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    def given(self, *but: str) -> dict[str, Any]:
        """The parameters that were given, but for some."""
        return self.model_dump(exclude_none=True, exclude=set(but))


class OfRun(_Request):
    run: Text | None = _text("A name from /api/runs. By default the first.")


class FactBody(_Request):
    model_config = ConfigDict(extra="ignore")  # So that a fact from a reply can be sent back as it is.

    subject: Text
    relation: Text | None = None
    object: Text
    time: Text


class _Event(OfRun):
    subject: Text | None = _text("Who acts.")
    relation: Text | None = _text("The kind of event.")
    object: Text | None = _text("Towards whom.")
    time: Text | None = _text("Only earlier facts are used. By default the step after the last fact.")
    top: int | None = Field(None, ge=1, le=_TOP, description="How many to list.")
    new_only: bool | None = _text("Only what has never happened.")


class _Forecast(_Event):
    answer: list[Text] | None = Field(None, max_length=_PATHS, description="Give these answers, however low.")
    support: list[Text] | None = Field(
        None, max_length=3, description="One example: subject, object and time."
    )


class Predict(_Forecast):
    when: bool | None = _text("Forecast the date of the fact instead.")
    within: Text | None = _text("For when: given that it happens in so many steps, or 4w say.")


class Explain(_Forecast):
    paths: int | None = Field(None, ge=1, le=_PATHS, description="Paths for each answer.")
    facts: Annotated[
        Annotated[int, Field(ge=1, le=_FACTS)] | Literal["all"] | None, BeforeValidator(_count_or_all)
    ] = _text("Facts for each step, or all.")


class Lists(_Request):
    among: list[Text] | None = Field(None, max_length=_ITEMS, description="Only answers among these names.")
    suppose: list[FactBody] | None = Field(
        None, max_length=_ITEMS, description="Facts to add, of known names."
    )
    without: list[FactBody] | None = Field(None, max_length=_ITEMS, description="Facts to strike out.")


class PredictBody(Predict, Lists):
    pass


class ExplainBody(Explain, Lists):
    pass


class OutlookRequest(_Event):
    within: Text | None = _text("The window: steps, or a length such as 7d, 4w or 3m.")
    paths: int | None = Field(None, ge=1, le=_PATHS, description="Paths for each event.")
    since: Text | None = _text("Add what has changed since this earlier time.")
    by: Text | None = _text(
        "Give totals, by any of subject, relation, object and the table's columns, or all."
    )
    sum: Text | None = _text("Give totals of this column's amounts.")


class OutlookQuestion(OutlookRequest):
    each: Literal["subject", "relation", "object"] | None = _text("Give a list for each of these.")


class NamesRequest(OfRun):
    text: Text = Field("", description="What has been typed so far.")
    kind: Literal["entity", "relation"] = Field("entity", description="entity or relation.")


class HistoryRequest(OfRun):
    entity: Text = Field(description="Whose events.")
    side: Literal["subject", "object"] | None = _text("Its side, in two-sided data.")
    other: Text | None = _text("Only events with this other entity.")
    relation: Text | None = _text("Only events of this kind.")
    time: Text | None = _text("Only events before this time.")
    page: int | None = Field(None, ge=1, le=10**7, description="Of 50 facts, from the latest.")


def link_text(fact: dict[str, Any]) -> str:
    """A fact as a page's URL holds it: a JSON list of its names and its time."""
    parts = [fact.get(part) for part in ROLES]
    text = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
    return text if printable(text) == text else json.dumps(parts)  # A form shows only printable text.


def linked_fact(text: str) -> dict[str, Any]:
    """The reverse of `link_text`."""
    try:
        parts = json.loads(text)
    except (ValueError, RecursionError):
        parts = None
    if not isinstance(parts, list) or len(parts) != len(ROLES):
        raise ValueError('must name a fact, as in ["subject","relation","object","time"]')
    return dict(zip(ROLES, parts, strict=True))


_LinkedFact = Annotated[FactBody, BeforeValidator(linked_fact)]


class Page(OfRun):
    model_config = ConfigDict(extra="ignore")  # A link gains parameters as it is passed on.

    save: bool | None = None
    open: list[str] | None = None  # The parts that are unfolded.


class ForecastPage(Explain, Page):
    beside: Text | None = None
    strike: list[_LinkedFact] | None = Field(None, max_length=_IN_A_LINK)
    suppose: list[_LinkedFact] | None = Field(None, max_length=_IN_A_LINK)
    # One more fact to suppose, as the form sends it.
    suppose_subject: Text | None = None
    suppose_relation: Text | None = None
    suppose_object: Text | None = None
    suppose_time: Text | None = None


class OutlookPage(OutlookRequest, Page):
    pass


class HistoryPage(HistoryRequest, Page):
    pass


class LearnedPage(Page):
    relation: Text | None = None
    misses: bool | None = None


PARAMETERS = {
    name
    for kind in (PredictBody, ExplainBody, OutlookQuestion, NamesRequest, HistoryRequest)
    for name in kind.model_fields
}
