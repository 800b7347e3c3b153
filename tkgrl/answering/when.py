"""A forecast of when a fact will next happen."""

from dataclasses import asdict, dataclass
from typing import Any

from tkgrl.core.errors import printable
from tkgrl.evidence.records import Query
from tkgrl.outputs.outlook_text import chance_text
from tkgrl.outputs.text import caution_lines, fact_text


@dataclass(frozen=True)
class TimeForecast:
    """When a fact will next happen, given that it does by the horizon.

    Attributes:
        query: The fact, with the first time at which it could happen.
        time: The median time.
        earliest: The start of an interval around that.
        latest: The end of that interval.
        probability: The chance that it falls within the interval.
        horizon: The last time that is considered.
        cautions: Reasons to trust it less.
        chance: That it happens by the horizon at all. None for a model with hazards of its own.
    """

    query: Query
    time: str | int
    earliest: str | int
    latest: str | int
    probability: float
    horizon: str | int
    cautions: tuple[str, ...] = ()
    chance: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        present = {key: value for key, value in asdict(self).items() if value is not None}
        return present | {"cautions": list(self.cautions)}

    def __str__(self) -> str:
        whether = (
            "It does not say whether it will."
            if self.chance is None
            else f"The chance of that is {chance_text(self.chance)}."
        )
        lines = [
            f"From {fact_text(self.query)}",
            "",
            f"Next on {self.time}, with {self.probability:.0%} from {self.earliest} to {self.latest}.",
            "",
            f"This is conditional on it happening by {self.horizon}. {whether}",
        ]
        return "\n".join([*map(printable, lines), *caution_lines(self.cautions)])
