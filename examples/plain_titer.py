"""TITer (Sun et al., EMNLP 2021) in plain torch: to read beside its paper, and to copy.

From this folder: tkgrl train --agent plain_titer:PlainTiter --algorithm ppo

It follows the equations at the top of `tkgrl/agents/titer/policy.py`, on the padded observations that any
`Agent` gets.

`--agent titer` computes the same function many times as fast, and a test holds the two equal. It adds
dropout, and the inductive mean for entities that are absent from training.
"""

import math
from dataclasses import dataclass

import torch
from torch import nn

import tkgrl
from tkgrl.extend import Agent, AgentConfig


@dataclass(frozen=True)
class PlainTiterConfig(AgentConfig):
    entity_width: int = 80
    time_width: int = 20
    relation_width: int = 100
    state_width: int = 100
    hidden_width: int = 200
    log_time: bool = True  # tkgrl's default codes the log of a gap. The paper codes the gap itself.
    first_actions: int = 50  # Each action on offer becomes a vector, so this form is slow with many.
    rollouts: int = 2
    batch_size: int = 64


class PlainTiter(Agent):
    config_class = PlainTiterConfig
    config: PlainTiterConfig

    def __init__(self, config: PlainTiterConfig, names: tkgrl.Names) -> None:
        super().__init__(config, names)
        self.stay = 2 * self.num_relations  # After the relations and their inverses.
        self.entities = nn.Parameter(0.1 * torch.randn(self.num_entities, config.entity_width))
        self.relations = nn.Parameter(0.3 * torch.randn(self.stay + 1, config.relation_width))
        self.log_frequency = nn.Parameter(torch.linspace(math.log(3), math.log(0.2), config.time_width))
        self.phase = nn.Parameter(torch.arange(config.time_width) % 2 * math.pi / 2)

        action = config.relation_width + config.entity_width + config.time_width
        state = config.state_width + action
        self.lstm = nn.LSTMCell(action, config.state_width)
        self.hidden = nn.Linear(state, config.hidden_width)
        self.expected = nn.Linear(config.hidden_width, action)
        self.gate = nn.Linear(action + state, 1)
        self.value_head = nn.Linear(config.hidden_width, 1)  # Not in the paper: for actor-critic and PPO.

    def vector(self, relation: torch.Tensor, entity: torch.Tensor, gap: torch.Tensor) -> torch.Tensor:
        """[R[r]; x(e, t')]"""
        age = gap[..., None].float()
        time = torch.cos(
            self.log_frequency.exp() * (age.log1p() if self.config.log_time else age) + self.phase
        )
        embed = nn.functional.embedding
        return torch.cat([embed(relation, self.relations), embed(entity, self.entities), time], dim=-1)

    def state(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        """c"""
        subject, relation, _ = observation["query"].unbind(1)
        now = torch.zeros_like(subject)
        memory = self.lstm(self.vector(now + self.stay, subject, now))
        for hop in range(int(observation["hop"][0])):
            memory = self.lstm(self.vector(*observation["path"][:, hop].unbind(1)), memory)
        return torch.cat([memory[0], self.vector(relation, subject, now)], dim=1)

    def logits(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        state = self.state(observation)[:, None]  # [batch, 1, width]
        actions = self.vector(*observation["actions"].unbind(2))  # [batch, actions, width]
        matches = self.expected(self.hidden(state).relu()) * actions
        by_relation, by_entity = matches.tensor_split([self.config.relation_width], dim=2)
        beta = self.gate(torch.cat([actions, state.expand(-1, actions.shape[1], -1)], dim=2))[
            ..., 0
        ].sigmoid()
        return beta * by_entity.sum(dim=2) + (1 - beta) * by_relation.sum(dim=2)

    def value(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.value_head(self.hidden(self.state(observation)).relu())[:, 0]
