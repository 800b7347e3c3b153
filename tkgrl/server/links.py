"""The URLs by which one view of the explorer leads to another. A URL holds the whole of its view."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from tkgrl.answering.what_if import named_fact
from tkgrl.core.errors import UserError
from tkgrl.data.dataset import Dataset
from tkgrl.data.vocabulary import SIDES
from tkgrl.evidence.records import Fact

_CARRIED = ("run", "time")  # From any view to the next.


@dataclass(frozen=True)
class PageLinks:
    """From the view at `route` with the parameters `asked`, which shows `data`. `runs` are all on offer."""

    route: str
    asked: dict[str, Any]
    data: Dataset
    runs: list[str]

    def here(self, **changes: Any) -> str:
        return _url(self.route, self.asked | changes)

    def to(self, route: str, **asked: Any) -> str:
        return _url(route, {key: self.asked.get(key) for key in _CARRIED} | asked)

    def entity(self, name: str, side: str | None) -> str | None:
        if (id_ := self._id(name, side)) is None:
            return None
        return self.to(
            "/history", entity=self.data.entities[id_], side=side if self.data.entities.sides else None
        )

    def fact(self, fact: Fact) -> str:
        subject, object_ = (self._plain(getattr(fact, side), side) for side in SIDES)
        side = "subject" if self.data.entities.sides else None
        return self.to("/history", entity=subject, side=side, other=object_)

    def strike(self, fact: Fact) -> str | None:
        """This forecast again, without `fact`."""
        if self.route != "/":
            return None
        data, (subject, object_) = self.data, (self._id(getattr(fact, side), side) for side in SIDES)
        try:
            code = f"{subject}-{data.relations.find(fact.relation)}-{object_}-{data.timeline.step(fact.time)}"
        except UserError:  # It is a fact of the run beside, and that has other data.
            return None
        return None if None in (subject, object_) else self.here(strike=[*self.asked.get("strike", []), code])

    def restore(self, number: int) -> str:
        return self.here(strike=[own for place, own in enumerate(self.asked["strike"]) if place != number])

    def _plain(self, name: str, side: str | None) -> str:
        """In two-sided evidence, a name that is on both sides has its side after it."""
        if self.data.entities.sides and self.data.entities.ids_of([name], [side or ""]) == [None]:
            return name.removesuffix(f" ({side})")
        return name

    def _id(self, name: str, side: str | None) -> int | None:
        entities = self.data.entities
        return entities.ids_of([self._plain(name, side)], [side or ""] if entities.sides else None)[0]


def struck_facts(codes: list[str], data: Dataset) -> list[Fact]:
    """Those that `PageLinks.strike` wrote."""
    ids = data.checked_facts([list(map(int, code.split("-"))) for code in codes], "strike")
    return [named_fact(data, fact) for fact in ids]


def _url(route: str, asked: dict[str, Any]) -> str:
    query = urlencode(
        {key: own for key, own in asked.items() if own is not None}, doseq=True, errors="replace"
    )
    return f"{route}?{query}" if query else route
