"""A trained run as a policy that plays the Gymnasium environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, distinct_queries, owners
from tkgrl._utils.errors import UserError
from tkgrl.agents.walking import WalkingAgent
from tkgrl.data.graph.history import History
from tkgrl.envs.observations import Observation, check_keys, offered_actions, rows_of
from tkgrl.evaluation.batches import scored_batches
from tkgrl.interfaces.forecaster import Forecaster, locked

_ANSWERS = 8  # That a model without a policy heads for.
_ANY_ACTION = 1e-9


@dataclass(frozen=True)
class RunPolicy:
    """From an observation, or a batch of them, to logits. A masked action has minus infinity.

    `at_one_hop` does so for a batch whose walks have all taken as many hops. `history` is the mode under
    which it reads facts, or None if it reads nothing but the observation.
    """

    at_one_hop: Callable[[Observation], Floats]
    history: str | None = None

    @torch.no_grad()
    def __call__(self, observation: Observation) -> Floats:
        check_keys(observation)
        if "mask" not in observation:
            raise UserError("A run's policy needs padded observations. Leave out padded=False.")
        if np.ndim(observation["hop"]) == 1:
            return self(rows_of(observation, None))[0]
        hop, last = np.asarray(observation["hop"])[:, 0], np.shape(observation["path"])[1]
        logits = np.where(np.asarray(observation["mask"]) != 0, 0, -np.inf).astype(np.float32)
        for number in np.unique(hop[hop < last]):  # After the last hop, no action has any effect.
            rows = slice(None) if (hop == number).all() else hop == number
            logits[rows] = self.at_one_hop(rows_of(observation, rows))
        return logits


def own_policy(agent: WalkingAgent) -> RunPolicy:
    """The policy that `agent` has learned."""

    def logits(observation: Observation) -> Floats:
        if (hops := np.shape(observation["path"])[1]) != (own := agent.config.rules.hops):
            raise UserError(f"This agent takes {own} hop(s), not {hops}. Play it in run.environment().")
        _check_ids(agent, observation)
        with locked(agent):
            return agent.step_logits(observation)

    return RunPolicy(logits)


def _check_ids(model: Forecaster, observation: Mapping[str, np.ndarray]) -> None:
    query, actions = observation["query"], observation["actions"]
    entity, relation = (
        max(query[:, 0].max(), actions[..., 1].max()),
        max(query[:, 1].max(), actions[..., 0].max()),
    )
    if entity >= model.num_entities or relation > 2 * model.num_relations:
        raise UserError("The observation has ids that this run lacks. Play it in run.environment().")


@dataclass(frozen=True)
class TowardsAnswers:
    """The steps of a model that takes none itself: each heads for one of its likeliest answers.

    An answer's probability goes to the actions that reach it. If there are none and a hop is left, it goes to
    those that reach one of its partners.
    """

    model: Forecaster
    history: History

    def __call__(self, observation: Observation) -> Floats:
        _check_ids(self.model, observation)
        queries, everyone = observation["query"], np.arange(len(observation["hop"]))
        actions, slots, _ = offered_actions(observation, everyone)
        is_last = observation["hop"][0, 0] + 1 == observation["path"].shape[1]
        walk = owners(actions.offsets)
        weights = np.full(len(walk), _ANY_ACTION)
        for answers, chances in zip(*self._likeliest(queries), strict=True):
            leads_there = actions.entity == answers[walk]
            if not is_last:
                is_out_of_reach = (np.bincount(walk, leads_there) == 0)[walk]
                leads_there |= is_out_of_reach & self.history.are_partners(answers, queries[:, 2], actions)
            weights += leads_there * (chances / np.maximum(np.bincount(walk, leads_there), 1))[walk]
        logits = np.full(observation["mask"].shape, -np.inf, dtype=np.float32)
        logits[walk, slots] = np.log(weights / np.bincount(walk, weights)[walk])
        return logits

    def _likeliest(self, queries: np.ndarray) -> tuple[np.ndarray, Floats]:
        """[answers, walks]: the entities, and their probabilities."""
        distinct, rows = distinct_queries(queries)
        tops = [
            torch.as_tensor(scores).topk(min(_ANSWERS, self.model.num_entities))
            for _, scores in scored_batches(self.model.log_probabilities, self.history, distinct)
        ]
        values, indices = (torch.cat(parts).numpy()[rows].T for parts in zip(*tops, strict=True))
        return indices, np.exp(values)
