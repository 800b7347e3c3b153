"""An episode in which a language model answers one question by calling tools."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.columns import OBJECT, SUBJECT
from tkgrl.data.loading import DatasetSource
from tkgrl.envs.tools.looking_up import MOST_LINES, BadCall, LookUps
from tkgrl.envs.tools.questions import Questions

TOOLS = ("facts", "counts", "names", "answer")

_MOST_NAMES, _MOST_CITED, _MOST_CALLS, _LONGEST_TEXT = 100, 20, 1000, 1000

_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True)
class Outcome:
    """How an episode has gone so far.

    Attributes:
        calls: The look-ups that were made, with any that were refused.
        answered: Whether `answer` has been called.
        rank: That of the true answer among the names given, less any other true ones. None if it is absent.
        rivals: The entities among those names that are no true answer.
        cited: The facts that were cited.
        real: How many of those are real facts from before the question.
        linked: Whether the real ones join the entity in the question to the first name.
    """

    calls: int = 0
    answered: bool = False
    rank: int | None = None
    rivals: int = 0
    cited: int = 0
    real: int = 0
    linked: bool = False


def _tool(
    method: Callable[Concatenate["ToolEnv", _Arguments], str],
) -> Callable[Concatenate["ToolEnv", _Arguments], str]:
    """Turn any mistake in a call into a reply. A trainer still reads its signature and docstring."""
    signature = inspect.signature(method)

    @wraps(method)
    def replying(env: "ToolEnv", /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> str:
        try:
            env._admit(is_look_up=method.__name__ != "answer")
            try:
                signature.bind(env, *arguments, **keywords)
            except TypeError as error:
                taken = ", ".join(list(signature.parameters)[1:])
                raise BadCall(f"{method.__name__} takes {taken}: {str(error)[:100]}.") from None
            return method(env, *arguments, **keywords)
        except BadCall as refusal:
            return f"Error: {refusal}"

    return replying


class ToolEnv:
    """Asks who takes part in a coming event, and offers tools that look up earlier facts.

    It has the form that TRL's `environment_factory` takes: each public method but `reset` and `get_reward`
    is a tool, and replies with text.

    Args:
        dataset: Whatever `load_dataset` takes.
        split: Whose facts are asked, in both directions: `train`, `valid` or `test`.
        anonymous: Give entities random names and shift all dates, so that nothing can be remembered.
        max_calls: The most look-ups in an episode.
        seed: Of the questions that `reset` draws.
    """

    def __init__(
        self,
        dataset: DatasetSource = "demo",
        split: str = "train",
        anonymous: bool = False,
        max_calls: int = 12,
        seed: int | None = None,
    ) -> None:
        limits.check_count("max_calls", max_calls, 0, _MOST_CALLS)
        if seed is not None:
            limits.check_count("seed", seed, 0, 2**32 - 1)
        if not isinstance(anonymous, bool):
            raise UserError(f"anonymous must be True or False, not {quoted(anonymous)}.")
        self._questions = Questions.shared(dataset, split, anonymous)
        self._max_calls, self._rng = max_calls, np.random.default_rng(seed)
        self._index, self._calls = -1, 0
        self._verdict: dict[str, Any] = {}

    @property
    def num_questions(self) -> int:
        """How many there are: two for each fact of the split."""
        return len(self._questions.asked)

    @property
    def outcome(self) -> Outcome:
        """That of the present episode."""
        return Outcome(self._calls, **self._verdict)

    def reset(self, index: int | None = None, **ignored: Any) -> str:
        """Start an episode, and return its question in words.

        Args:
            index: Which question, from 0. By default one is drawn.
            ignored: Any other columns of a trainer's dataset.
        """
        if index is None:
            index = int(self._rng.integers(self.num_questions))
        limits.check_count("index", index, 0, self.num_questions - 1)
        self._index, self._calls, self._verdict = int(index), 0, {}
        self._look_ups = LookUps(self._questions, self._index)
        return self._questions.prompt(self._index, self._max_calls)

    def get_reward(self) -> float:
        """One over the rank of the true answer, or 0 if it was not among the names given."""
        rank = self.outcome.rank
        return 0.0 if rank is None else 1 / rank

    @_tool
    def facts(
        self,
        entity: str,
        relation: str = "",
        other: str = "",
        role: str = "any",
        before: str = "",
        limit: int = 20,
    ) -> str:
        """List the latest facts of an entity, one a line, as: date | subject | relation | object.

        Args:
            entity: Its name.
            relation: Only facts of this relation.
            other: Only facts with this other entity.
            role: Only facts in which it is the "subject", or the "object". By default "any".
            before: Only facts before this date.
            limit: How many to list, at most 50.
        """
        texts = _texts(entity=entity, relation=relation, other=other, role=role or "any", before=before)
        return self._look_ups.facts(**texts, limit=_lines(limit))

    @_tool
    def counts(self, role: str, relation: str = "", entity: str = "", last: int = 0, limit: int = 20) -> str:
        """List who has most often had a role in earlier facts, one a line, as: count | name.

        Args:
            role: The side whose names are counted: "subject" or "object".
            relation: Only facts of this relation.
            entity: Only facts that have this entity on the other side.
            last: Only facts of so many latest time steps. By default 0, which is all.
            limit: How many to list, at most 50.
        """
        texts = _texts(role=role, relation=relation, entity=entity)
        return self._look_ups.counts(**texts, last=_number("last", last or 0, 0), limit=_lines(limit))

    @_tool
    def names(self, text: str, limit: int = 20) -> str:
        """List the relations and entities whose names contain some text.

        Args:
            text: A part of a name.
            limit: How many to list, at most 50.
        """
        return self._look_ups.names(**_texts(text=text), limit=_lines(limit))

    @_tool
    def answer(self, names: list[str], facts: list[str] | None = None) -> str:
        """Give the final answer, which ends the episode.

        Args:
            names: The likeliest entities, best first. At most 100.
            facts: The facts that lead to the first name, each exactly as it was listed. At most 20.
        """
        names, cited = _listed("names", names, _MOST_NAMES), _listed("facts", facts or [], _MOST_CITED)
        if not names:
            raise BadCall("names is empty. Give at least one.")
        questions = self._questions
        given, answer = questions.asked[self._index, [SUBJECT, OBJECT]].tolist()
        true = set(questions.true_answers(self._index).tolist())
        # A name that is none stays as its text, so it takes a place as any wrong one does.
        ranking = list(dict.fromkeys([*questions.wording.ids("entity", name), name][0] for name in names))
        rivals = [each for each in ranking if each == answer or each not in true]
        real = list(filter(None, map(self._look_ups.cited, cited)))
        self._verdict = {
            "answered": True,
            "rank": rivals.index(answer) + 1 if answer in rivals else None,
            "rivals": sum(isinstance(each, int) and each != answer for each in rivals),
            "cited": len(cited),
            "real": len(real),
            "linked": ranking[0] in _joined_to(given, real),
        }
        return "Your answer is recorded. The episode is over."

    def _admit(self, is_look_up: bool) -> None:
        if self._index < 0:
            raise UserError("No episode is under way. Call reset() first.")
        if self._verdict:
            raise BadCall("You have answered, and the episode is over.")
        self._calls += is_look_up
        if is_look_up and self._calls > self._max_calls:
            raise BadCall("No look-ups are left. Call answer now.")


def _joined_to(start: int, pairs: list[tuple[int, int]]) -> set[int]:
    """The ends of all `pairs` to which a chain of them leads from `start`."""
    reached = set[int]()
    for _ in pairs:
        reached.update(*(pair for pair in pairs if start in pair or reached.intersection(pair)))
    return reached


def _texts(**values: object) -> dict[str, str]:
    """A model may write a name or a date as a number, and nothing as null."""
    for name, value in values.items():
        if not isinstance(value, str | int | None) or len(str(value)) > _LONGEST_TEXT:
            raise BadCall(f"{name} must be one short text.")
    return {name: "" if value is None else str(value).strip() for name, value in values.items()}


def _listed(name: str, values: object, most: int) -> list[str]:
    items = values if isinstance(values, list | tuple) else [values]
    if len(items) > most:
        raise BadCall(f"{name} may have at most {most} items.")
    return [text for item in items for text in _texts(**{f"Each of {name}": item}).values() if text]


def _number(name: str, value: object, least: int) -> int:
    if (
        not (text := str(value).strip()).isascii()
        or not text.isdigit()
        or len(text) > 18
        or int(text) < least
    ):
        raise BadCall(f"{name} must be a whole number from {least}.")
    return int(text)


def _lines(limit: object) -> int:
    return min(_number("limit", limit, 1), MOST_LINES)
