"""What a request may ask, and its limits. No parameter is a file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

BODY_BYTES, URL_BYTES = 1_000_000, 16_000
_TOP, _PATHS, _LISTED_PATHS, _PATHS_WITH_ALL_FACTS, _FACTS, _ITEMS = 1_000, 100, 2_000, 100, 100, 10_000

Text = Annotated[str, Field(max_length=2_000)]


def _text(about: str) -> Any:
    return Field(None, description=about)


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

    @model_validator(mode="after")
    def _small_enough(self) -> Self:
        paths = getattr(self, "paths", None) or 3
        facts = getattr(self, "facts", None)
        listed = max(self.top or 5, len(getattr(self, "answer", None) or ())) * paths
        most = _PATHS_WITH_ALL_FACTS if facts == "all" else _LISTED_PATHS
        if hasattr(self, "paths") and listed > most:
            condition = " with all facts" if facts == "all" else ""
            raise ValueError(f"top times paths may be at most {most:,}{condition}")
        return self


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
    facts: Annotated[int, Field(ge=1, le=_FACTS)] | Literal["all"] | None = _text(
        "Facts for each step, or all."
    )


class _Lists(_Request):
    among: list[Text] | None = Field(None, max_length=_ITEMS, description="Only answers among these names.")
    suppose: list[FactBody] | None = Field(
        None, max_length=_ITEMS, description="Facts to add, of known names."
    )
    without: list[FactBody] | None = Field(None, max_length=_ITEMS, description="Facts to strike out.")


class PredictBody(Predict, _Lists):
    pass


class ExplainBody(Explain, _Lists):
    pass


class OutlookRequest(_Event):
    within: Text | None = _text("The window: steps, or a length such as 7d, 4w or 3m.")
    paths: int | None = Field(None, ge=1, le=_PATHS, description="Paths for each event.")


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


class _Page(_Request):
    save: bool | None = None


class ForecastPage(Explain, _Page):
    beside: Text | None = None
    strike: list[Annotated[str, Field(pattern=r"^[0-9]{1,9}(-[0-9]{1,9}){3}$")]] = Field([], max_length=200)


class OutlookPage(OutlookRequest, _Page):
    pass


class HistoryPage(HistoryRequest, _Page):
    pass
