"""The explorer's links. Each holds a whole view by names and dates, and is relative, so any prefix works."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.options import ROLES
from tkgrl.data.vocabulary import SIDES
from tkgrl.forecasts.evidence import Fact, Terms
from tkgrl.forecasts.naming import terms_of
from tkgrl.reports.page import anchor
from tkgrl.server.questions import link_text

_CARRIED = ("run", "time")  # From any view to the next.
_FORM_FIELDS = {
    "/": (
        *ROLES,
        *(f"suppose_{part}" for part in ROLES),
        "run",
        "beside",
        "answer",
        "top",
        "paths",
        "facts",
        "new_only",
    ),
    "/outlook": (*ROLES, "run", "within", "by", "sum", "since", "top", "paths", "new_only"),
    "/history": ("entity", "other", "relation", "time", "run"),
    "/learned": ("relation", "run"),
}
_PASSED_ON = {"/": ("strike", "suppose", "support"), "/history": ("side",), "/learned": ("misses",)}


def url(route: str, parameters: dict[str, Any]) -> str:
    given = {key: value for key, value in parameters.items() if value is not None}
    query = urlencode(given, doseq=True, errors="replace")
    return f".{route}?{query}" if query else f".{route}"


@dataclass(frozen=True)
class PageLinks:
    """From the view at `route`, which shows `data`. `asked` has each parameter's values as they were typed.

    `runs` are all that are on offer.
    """

    route: str
    asked: dict[str, list[str]]
    data: Dataset
    runs: list[str]

    @property
    def terms(self) -> Terms:
        return terms_of(self.data)

    def value(self, key: str) -> str:
        return self.asked.get(key, [""])[-1]

    @property
    def form_fields(self) -> list[str]:
        """The parameters that this screen's form has a field for."""
        hidden = ["run", "beside"] * (len(self.runs) == 1)
        if self.terms.relation is None and self.route != "/learned":
            hidden += ["relation", "suppose_relation"]
        return [key for key in _FORM_FIELDS.get(self.route, ()) if key not in hidden]

    @property
    def unshown(self) -> list[tuple[str, str]]:
        """What the form must pass on, though it has no field for it."""
        return [(key, value) for key in _PASSED_ON.get(self.route, ()) for value in self.asked.get(key, ())]

    def here(self, **changes: Any) -> str:
        return url(self.route, self.asked | changes)

    def to(self, route: str, **parameters: Any) -> str:
        return url(route, {key: self.asked.get(key) for key in _CARRIED} | parameters)

    def entity(self, name: str, side: str | None) -> str | None:
        """Its history. None for a name that only the run beside has."""
        if (id_ := self._id(name, side)) is None:
            return None
        return self.to(
            "/history", entity=self.data.entities[id_], side=side if self.data.entities.sides else None
        )

    def pair(self, subject: str, object_: str) -> str:
        """The history of two names."""
        side = "subject" if self.data.entities.sides else None
        entity, other = self._plain(subject, "subject"), self._plain(object_, "object")
        return self.to("/history", entity=entity, side=side, other=other)

    def example(self, example: dict[str, Any], side: str, rival: str | None = None) -> str:
        """The forecast of one `side` of a dated event, which is unfolded, beside any `rival` answer."""
        question = {part: example[part] for part in ROLES if part != side}
        answers = list(dict.fromkeys(filter(None, [rival, example[side]])))
        return self.to("/", **question, answer=answers, paths=5, open=[f"answer:{name}" for name in answers])

    def strike(self, fact: Fact, part: str | None) -> str | None:
        """This forecast again without `fact`, at the `part` of the page that cites it."""
        if (
            self.route != "/"
            or fact.time is None
            or any(self._id(getattr(fact, side), side) is None for side in SIDES)
        ):
            return None
        text = link_text(vars(fact) | {side: self._plain(getattr(fact, side), side) for side in SIDES})
        supposed = self.asked.get("suppose", [])
        if text in supposed:
            changes = {"suppose": [other for other in supposed if other != text]}
        else:
            changes = {"strike": [*self.asked.get("strike", []), text]}
        if part is None:
            return self.here(**changes)
        unfolded = list(dict.fromkeys([*self.asked.get("open", []), part]))
        return f"{self.here(**changes, open=unfolded)}#{anchor(part)}"

    def without(self, key: str, number: int) -> str:
        """This view without one of the values of `key`."""
        return self.here(**{key: [value for place, value in enumerate(self.asked[key]) if place != number]})

    def _plain(self, name: str, side: str | None) -> str:
        """In two-sided evidence, a name that is on both sides has its side after it."""
        if self.data.entities.sides and self.data.entities.ids_of([name], [side or ""]) == [None]:
            return name.removesuffix(f" ({side})")
        return name

    def _id(self, name: str, side: str | None) -> int | None:
        entities = self.data.entities
        return entities.ids_of([self._plain(name, side)], [side or ""] if entities.sides else None)[0]
