"""Telling a subject from an object of the same name, in the evidence of two-sided data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from tkgrl.evidence.records import Fact, Query, SidedStep, Step

if TYPE_CHECKING:
    from tkgrl.answering.forecast import Forecast

_Statement = TypeVar("_Statement", Fact, Query)


def with_sides_named(forecast: Forecast) -> Forecast:
    """`forecast`, with its side after each name that it has on both: "7 (subject)" and "7 (object)"."""
    paths = (path for answer in forecast.answers for path in answer.paths or [])
    if not any(isinstance(step, SidedStep) for path in paths for step in path.steps):
        return forecast
    sides = defaultdict[str, set[str]](set)

    def noted(name: str, side: str) -> str:
        sides[name].add(side)
        return name

    _renamed(forecast, noted)
    return _renamed(forecast, lambda name, side: f"{name} ({side})" if len(sides[name]) > 1 else name)


def _renamed(forecast: Forecast, rename: Callable[[str, str], str]) -> Forecast:
    def statement(fact: _Statement) -> _Statement:
        ends: dict[str, Any] = {"subject": fact.subject, "object": fact.object}
        return replace(fact, **{side: rename(name, side) for side, name in ends.items() if name is not None})

    def step(old: Step) -> Step:
        assert isinstance(old, SidedStep)
        return replace(
            old,
            to=rename(old.to, old.side),
            facts=list(map(statement, old.facts)),
            lead=old.lead and statement(old.lead),
        )

    asked = "subject" if forecast.query.subject is None else "object"
    answers = [
        replace(
            answer,
            entity=None if answer.entity is None else rename(answer.entity, asked),
            paths=[replace(path, steps=list(map(step, path.steps))) for path in answer.paths or []],
        )
        for answer in forecast.answers
    ]
    return replace(forecast, query=statement(forecast.query), answers=answers)
