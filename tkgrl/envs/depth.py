"""How many hops a dataset calls for, judged from its training and validation facts without any model.

Two things speak for a deep walk. In a sparse graph, many answers lie that far from their subject, and more
than chance would put there. In a dense one everything is near, and only a rule can show it: one that is found
among a few facts, and that finds the answers of others where no shorter rule does.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints, unique_rows
from tkgrl._utils.errors import quoted
from tkgrl.data.columns import OBJECT, RELATION, STEP, TRIPLE, queries_of
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.graph.distances import Distances
from tkgrl.data.graph.history import History
from tkgrl.data.graph.splits import asked_facts, split_history
from tkgrl.envs.chains import ANY_RELATION, Rule, joining_rules, rule_hits, rule_in_words

SHORT = 2  # Hops. Deeper is what has to be shown.

_SEARCHED_PAIRS, _FEWEST_SEARCHES, _MOST_SEARCHES = 3e8, 100, 2000
_FAR_SHARE, _FAR_SHARE_IF_STATIC = 0.1, 0.01  # Of all answers, beyond chance. Dated facts offer more besides.
_STANDARD_ERRORS = 3

_LONGEST_RULE, _RULES_A_LENGTH = 6, 2
_RELATIONS, _MINED_FACTS, _LEAST_JOINED = 64, 24, 4
_FIRST_CHECKED, _FIRST_HITS, _CHECKED_FACTS = 20, 3, 100
_RULE_SHARE, _BURIED_SHARE, _LEAST_HITS = 0.2, 0.05, 5  # Of the facts of a relation that are checked.


class Depth(NamedTuple):
    """The `hops` that are called for, and the `reason` in words.

    buried: whether a rule of two hops starts with a fact that lies under too many newer ones.
    """

    hops: int
    reason: str
    buried: bool = False


class FoundRule(NamedTuple):
    """A `rule` for a `relation`, with the `checked` facts that it explains and that no shorter rule does."""

    relation: int
    rule: Rule
    explained: Ints
    checked: int


class Findings(NamedTuple):
    """What a dataset shows of its depth: `by_distance`, and by its `rules`."""

    by_distance: Depth
    rules: list[FoundRule]


_FOUND = WeakKeyDictionary[Dataset, Findings]()


def findings_of(data: Dataset, history: History) -> Findings:
    """`history` is that of its validation split. They are kept, since a run asks for them twice."""
    if data not in _FOUND:
        train, valid = asked_facts(data, "train"), asked_facts(data, "valid")
        rules = [] if data.static else list(telling_rules(history, np.concatenate([train, valid])))
        _FOUND[data] = Findings(_depth_by_distance(data, history, valid), rules)
    return _FOUND[data]


def depth_of(data: Dataset, partners: int | None = None) -> Depth:
    """`partners` are how many of a subject's partners can be weighed, if that is limited."""
    history = split_history(data, "valid")
    by_distance, rules = findings_of(data, history)
    depths = [by_distance]
    for relation, rule, explained, checked in rules:
        reason = (
            f"{rule_in_words(data, rule)} leads to {len(explained):,} of {checked:,} sampled answers to "
            f"{quoted(data.relations[relation])}, which shorter rules miss"
        )
        if len(rule) > SHORT:
            depths.append(Depth(len(rule), reason))
        elif partners is not None:
            subjects, relations, steps = queries_of(explained).T
            stops = history.strongest_partners(subjects, relations, steps, partners, half_life=1.0)
            if _is_much(~rule_hits(history, explained, history.facts(), rule, stops), _BURIED_SHARE):
                depths.append(Depth(SHORT, f"{reason}, and often starts under many newer facts", buried=True))
    return max(depths, key=lambda depth: (depth.hops, depth.buried))


def telling_rules(history: History, facts: Ints) -> Iterator[FoundRule]:
    """The rules of two hops or more that explain much of a relation, among `facts` [F, 4] in time order."""
    rng, counts = np.random.default_rng(0), np.bincount(facts[:, RELATION])
    relations = np.argsort(-counts, kind="stable")[:_RELATIONS]
    for relation in relations[counts[relations] >= _MINED_FACTS + _LEAST_HITS].tolist():
        true = facts[facts[:, RELATION] == relation]
        # The later facts have the history that a forecast will have.
        sample = rng.permutation(true[-max(len(true) // 2, _MINED_FACTS + _CHECKED_FACTS) :])
        checked = min(_CHECKED_FACTS, len(sample) - _MINED_FACTS)
        yield from _rules_of(history, true, sample[:checked], sample[checked:][: 8 * _MINED_FACTS])


def _rules_of(history: History, true: Ints, checked: Ints, others: Ints) -> Iterator[FoundRule]:
    """For one relation. Rules are looked for among the `others` of its `true` facts, and then `checked`."""
    relation = int(true[0, RELATION])
    popular = np.bincount(true[:, OBJECT]).argmax()
    is_open = ~are_repeats(checked, true) & (checked[:, OBJECT] != popular)
    is_open &= ~rule_hits(history, checked, true, (ANY_RELATION,))
    mined = others[~are_repeats(others, true)][:_MINED_FACTS]
    if not _is_much(is_open, _RULE_SHARE) or len(mined) < _LEAST_JOINED:
        return
    for rule in joining_rules(history, mined, _LONGEST_RULE, _LEAST_JOINED, _RULES_A_LENGTH):  # Short first.
        first = checked[is_open][:_FIRST_CHECKED]  # Most rules are of no use, and a few facts show that.
        if rule_hits(history, first, true, rule).sum() < _FIRST_HITS:
            continue
        hits = is_open.copy()
        hits[is_open] = rule_hits(history, checked[is_open], true, rule)
        if len(rule) >= SHORT and _is_much(hits, _RULE_SHARE):
            yield FoundRule(relation, rule, checked[hits], len(checked))
        is_open &= ~hits
        if not _is_much(is_open, _RULE_SHARE):
            return


def _is_much(marked: Bools, share: float) -> bool:
    return bool(marked.sum() >= max(share * len(marked), _LEAST_HITS))


def are_repeats(facts: Ints, true: Ints) -> Bools:
    """Which of `facts` repeat an earlier one. They are among `true`, which are in time order."""
    rows = unique_rows(np.concatenate([true, facts])[:, TRIPLE])[1]
    firsts = np.unique(rows, return_index=True)[1]
    return true[firsts[rows[len(true) :]], STEP] < facts[:, STEP]


def _depth_by_distance(data: Dataset, history: History, valid: Ints) -> Depth:
    """The most hops at which the `valid` answers lie from their subjects, well beyond chance.

    Chance is how far a subject lies from the other answers of the same relation.
    """
    distances, asked = Distances(history), with_inverses(valid, data.num_relations)
    count = int(np.clip(_SEARCHED_PAIRS / max(distances.pairs, 1), _FEWEST_SEARCHES, _MOST_SEARCHES))
    sample = np.random.default_rng(0).permutation(asked)[:count]
    found, expected = np.zeros((2, limits.HOPS + 1))
    for subject, relation, answer, step in sample.tolist():
        around = distances.around(subject, step, limits.HOPS)
        others = around[sample[sample[:, RELATION] == relation, OBJECT]]
        if around[answer] > SHORT:
            for hops in range(SHORT + 1, min(around[answer], limits.HOPS) + 1):
                found[hops] += around[answer] == hops
                expected[hops] += (others == hops).sum() / (others >= hops).sum()
    least = len(sample) * (_FAR_SHARE_IF_STATIC if data.static else _FAR_SHARE)
    telling = [
        hops
        for hops, excess in enumerate(found - expected)
        if excess >= max(least, _STANDARD_ERRORS * math.sqrt(expected[hops] + 1))
    ]
    if not telling:
        return Depth(SHORT, "no deeper path was found to tell more")
    share = found[: telling[-1] + 1].sum() / len(sample)
    span = f"{SHORT + 1} to {telling[-1]}" if telling[-1] > SHORT + 1 else telling[-1]
    return Depth(telling[-1], f"{share:.0%} of the validation answers lie {span} hops from their subject")
