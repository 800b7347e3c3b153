"""A forecast of when a fact will next happen."""

from dataclasses import asdict, dataclass
from typing import Any

from tkgrl.errors import printable
from tkgrl.evidence.forecast import Query
from tkgrl.evidence.text import fact_text


@dataclass(frozen=True)
class TimeForecast:
    """Given that it happens from `query.time` to `horizon`: the median `time`, and the dates between which
    it falls with the chance `probability`."""

    query: Query
    time: str | int
    earliest: str | int
    latest: str | int
    probability: float
    horizon: str | int
    cautions: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The data that `--json` prints."""
        return asdict(self) | {"cautions": list(self.cautions)}

    def __str__(self) -> str:
        lines = [
            f"From {fact_text(self.query)}",
            "",
            f"Next on {self.time}, with {self.probability:.0%} from {self.earliest} to {self.latest}.",
            "",
            f"This is conditional on it happening by {self.horizon}. It does not say whether it will.",
        ]
        return "\n".join(map(printable, lines))
