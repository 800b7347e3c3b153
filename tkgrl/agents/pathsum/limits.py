"""How far PathSum's walks can get, for the account of its misses."""

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, owners
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.deep.walk import FIRST_HOP_FACTOR
from tkgrl.envs.walk import WalkRules
from tkgrl.interfaces.searching import SearchLimits


def limits_of_routes(config: PathSumConfig) -> SearchLimits:
    """The routes sum over every fact of the subject and of the partners that are weighed."""
    remedies = {"action_cap": f"more --partners ({config.partners:,}), or --merged-walk"}
    if config.merged_walk:
        remedy = f"more --walk-queries ({config.walk_queries:,}), since validation dropped the merged walk"
        remedies = dict.fromkeys(("too_far", "action_cap"), remedy)
    return SearchLimits(WalkRules(min(config.hops, 2), time_rule="any"), remedies)


def limits_of_merged_walk(config: PathSumConfig) -> SearchLimits:
    first, later = (
        min(count, limits.ACTIONS)
        for count in (FIRST_HOP_FACTOR * config.state_facts, config.state_facts + 1)
    )
    rules = WalkRules(config.hops, later, first, "any", distinct=True, offer="by-relation")
    remedies = {
        "action_cap": f"more --state-facts ({config.state_facts:,})",
        "pruned": f"more --states ({config.states:,})",
    }
    return SearchLimits(rules, remedies)


def reached_by_routes(choices: Choices, hops: int) -> Bools:
    """[Q, entities]: the partners of each subject and, with a second hop, those of the partners weighed."""
    traces, asked = choices.traces, choices.asked
    query, here = np.arange(len(asked.subject)), asked.subject
    if hops > 1:
        query, here = np.append(query, owners(choices.offsets)), np.append(here, choices.partners)
    partners = traces.split("s", "e", traces.probes(here, asked.relation[query], here, asked.before[query]))
    reached = np.zeros((len(asked.subject), traces.history.num_entities), dtype=bool)
    reached[query[owners(partners.offsets)], partners.value] = True
    return reached
