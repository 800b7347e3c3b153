"""The `demo` dataset: synthetic trade and diplomacy between invented ports, with planted rules.

Every day some ports act at random, mostly towards a few regular partners. Four rules then fire:

- A proposes a treaty to B, so B signs a treaty with A (one hop, crossed backwards);
- A orders goods from B, so A pays B (one hop);
- A ships grain to B, so A does so again a week later (one hop, periodic);
- B is advised by C and A then consults B, so A invites C (two hops).
"""

import random
from collections import defaultdict

import numpy as np

from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary

_STEMS = (
    "Alder",
    "Birch",
    "Cinder",
    "Dun",
    "Elm",
    "Fern",
    "Gull",
    "Heron",
    "Iron",
    "Juniper",
    "Kelp",
    "Lark",
)
_ENDINGS = ("bay", "cliff", "ford", "gate", "haven", "holm", "mouth", "point", "reach", "wick")
_RELATIONS = (
    "Propose a treaty to",
    "Sign a treaty with",
    "Order goods from",
    "Pay",
    "Ship grain to",
    "Take advice from",
    "Consult",
    "Invite",
    "Criticise",
)
_PROPOSE, _SIGN, _ORDER, _PAY, _SHIP, _TAKE_ADVICE, _CONSULT, _INVITE, _CRITICISE = range(len(_RELATIONS))
_DAYS, _VALID_FROM, _TEST_FROM = 200, 160, 180
_STARTS_A_DAY = 14
_NEWCOMERS = 4  # The last ports stay silent until training has ended.


class _Dice:
    """Draws built on `random()` alone, the one stream that Python promises never to change."""

    def __init__(self) -> None:
        self.random = random.Random(2024).random

    def below(self, bound: int) -> int:
        return int(self.random() * bound)

    def port(self, ports: int, besides: int = -1) -> int:
        """A port, the first ones more often."""
        while (port := int(self.random() ** 1.5 * ports)) == besides:
            pass
        return port


def generate_demo() -> Dataset:
    """The same small dataset on every machine, made without a download."""
    names = [stem + ending for ending in _ENDINGS for stem in _STEMS]
    dice = _Dice()
    partners = [[dice.port(len(names) - _NEWCOMERS, port) for _ in range(4)] for port in range(len(names))]
    events: dict[int, set[tuple[int, int, int]]] = defaultdict(set)
    for day in range(_DAYS):
        ports = len(names) - (_NEWCOMERS if day < _VALID_FROM else 0)
        for _ in range(_STARTS_A_DAY):
            a = dice.port(ports)
            b = partners[a][dice.below(4)] if dice.random() < 0.6 else dice.port(ports, a)
            story = dice.below(6)
            follows = dice.random() < 0.9
            soon = day + 1 + dice.below(3)
            if story == 0:
                events[day].add((a, _PROPOSE, b))
                if follows:
                    events[soon].add((b, _SIGN, a))
            elif story == 1:
                events[day].add((a, _ORDER, b))
                if follows:
                    events[soon].add((a, _PAY, b))
            elif story == 2:
                for week in range(1 + dice.below(4)):
                    events[day + 7 * week].add((a, _SHIP, b))
            elif story == 3:
                events[day].add((a, _CRITICISE, b))
            else:
                adviser = dice.port(ports, b)
                events[day].add((b, _TAKE_ADVICE, adviser))
                events[day + 1].add((a, _CONSULT, b))
                if follows and adviser != a:
                    events[soon + 1].add((a, _INVITE, adviser))
    facts = np.array([(*event, day) for day in range(_DAYS) for event in events[day]])
    train, valid, test = np.split(facts, np.searchsorted(facts[:, STEP], [_VALID_FROM, _TEST_FROM]))
    entities = Vocabulary("entity", names)
    relations = Vocabulary("relation", _RELATIONS)
    return Dataset(
        "demo", entities, relations, Timeline("2024-01-01", "day"), train, valid, test, synthetic=True
    )
