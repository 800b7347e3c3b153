"""An outlook, and what became of one, in names and dates."""

from dataclasses import dataclass
from typing import Any

from tkgrl.evidence.records import EvidencePath, plain_data


@dataclass(frozen=True)
class Event:
    """Something that may happen in a window.

    Attributes:
        subject: Who would act.
        relation: The kind of event.
        object: Towards whom.
        chance: That it happens at least once, as validation calibrated it.
        expected: The rate of its subject and relation times the forecaster's probability, before calibration.
        base_rate: In what share of up to 52 earlier windows of this length it happened.
        first_time: Whether it has never happened.
        last_time: When it last did, if it has.
        paths: The likeliest, if any were asked for. With the `remainder` they add up to `expected`.
        remainder: The weight of the paths that are not listed.
    """

    subject: str
    relation: str
    object: str
    chance: float
    expected: float
    base_rate: float
    first_time: bool
    last_time: str | int | None = None
    paths: list[EvidencePath] | None = None
    remainder: float | None = None


@dataclass(frozen=True)
class OutlookRecord:
    """The likeliest `events` from `time` to `until`, which are `within` steps, or in words `length`."""

    time: str | int
    until: str | int
    within: int
    length: str
    step: str
    known_until: str | int
    cautions: tuple[str, ...]
    events: list[Event]

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        return plain_data(self) | {"cautions": list(self.cautions)}


@dataclass(frozen=True)
class BriefRecord:
    """What the brief shows. The three outlooks are of one window, and `backtest` is of that length."""

    likeliest: OutlookRecord
    rising: OutlookRecord
    first_time: OutlookRecord
    backtest: dict[str, Any] | None
