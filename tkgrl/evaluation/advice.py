"""What `train` ends by saying, where one limit of the search hides much that could have been learned.

An answer could have been learned if a rule finds it, or if it repeats an earlier fact. Only the training and
validation facts are read, since the advice is to change a setting.
"""

from collections.abc import Iterator

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import quoted
from tkgrl.data.columns import RELATION
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.graph.splits import asked_facts, split_history
from tkgrl.envs.chains import rule_hits, rule_in_words
from tkgrl.envs.depth import SHORT, are_repeats, findings_of
from tkgrl.evaluation.evaluator import known_by
from tkgrl.evaluation.misses import ACTION_CAP, PRUNED, TIME_RULE, find_misses
from tkgrl.evaluation.ranks import Ranker, Ranks
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.searching import Searches

_SAMPLE = 100  # Validation facts of each kind, which are asked from both ends.
_MUCH, _LEAST = 0.1, 5  # Of their queries: as a share, and as a number.
_MOST_SAID = 3
_LIMITS = {TIME_RULE: "the time rule", ACTION_CAP: "the cap on actions", PRUNED: "pruning"}


def search_advice(model: Forecaster, data: Dataset) -> list[str]:
    """A sentence or two for each finding, the weightiest first. Most runs have none."""
    if not isinstance(model, Searches) or (search := model.search_limits()) is None:
        return []
    history, valid = split_history(data, "valid"), asked_facts(data, "valid")
    depth, rules = findings_of(data, history)
    hops, rng = search.rules.hops, np.random.default_rng(0)
    too_far = []
    if depth.hops > max(hops, SHORT):
        too_far.append((depth.hops, depth.reason))

    learnable = {"validation answers": valid}
    if not data.static:
        repeats = are_repeats(valid, history.facts())
        learnable = {"validation answers that repeat an earlier fact": valid[repeats]}
        for relation, rule, _, _ in rules:
            sample = rng.permutation(valid[(valid[:, RELATION] == relation) & ~repeats])[:_SAMPLE]
            found = sample[rule_hits(history, sample, valid, rule)] if len(sample) else sample
            head, body = quoted(data.relations[relation]), rule_in_words(data, rule)
            words = f"validation answers to {head} that follow from {body}"
            if len(rule) <= hops:
                learnable[words] = found
            elif len(found) and (missed := np.mean(_ranks(model, data, history, found).mean > 1)) >= _MUCH:
                too_far.append((len(rule), f"it misses {missed:.0%} of the {words}"))

    advice = []
    if too_far:
        needed, reason = max(too_far)
        remedy = search.remedies.get("too_far", f"--hops {needed}")
        advice.append(f"Its walks of {hops} hop(s) are too short: {reason}. Try {remedy}.")
    for words, group in learnable.items():
        advice += _limits_met(model, data, history, rng.permutation(group)[:_SAMPLE], words)
    return advice[:_MOST_SAID]


def _ranks(model: Forecaster, data: Dataset, history: History, facts: Ints) -> Ranks:
    true = known_by(data, "valid") if data.static else data.valid
    asked, known = (with_inverses(each, data.num_relations) for each in (facts, true))
    return Ranker(asked, known, "time-aware").rank(model.checked_score, history)


def _limits_met(model: Forecaster, data: Dataset, history: History, facts: Ints, words: str) -> Iterator[str]:
    if not len(facts):
        return
    misses = find_misses(model, history, _ranks(model, data, history, facts))
    for cause, limit in _LIMITS.items():
        met = misses.cause == cause
        if met.sum() >= max(_MUCH * len(met), _LEAST):
            remedy = misses.remedy(cause)
            yield f"Because of {limit}, no walk reached {met.mean():.0%} of the {words}. Try {remedy}."
