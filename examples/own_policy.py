"""A policy of your own. From this folder: tkgrl train --agent own_policy:Rules --algorithm ppo"""

import torch
from torch import nn

import tkgrl
from tkgrl.extend import Agent, AgentConfig

SPEED = 10  # Adam moves every weight alike, and a table of logits has far to go.


class Rules(Agent):
    """Learns which relation to follow on each hop for each relation asked, and how much age counts."""

    def __init__(self, config: AgentConfig, names: tkgrl.Names) -> None:
        super().__init__(config, names)
        asked, offered = 2 * self.num_relations, 2 * self.num_relations + 1  # Inverses, and then staying.
        self.follows = nn.Parameter(torch.zeros(config.hops * asked, offered))
        self.by_age = nn.Parameter(torch.zeros(config.hops * asked, 1))
        self.usual_return = nn.Parameter(torch.zeros(config.hops * asked, 1))

    def row(self, table: torch.Tensor, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        """Each walk's row of `table`, by its hop and the relation asked."""
        rows = observation["hop"][:, 0] * 2 * self.num_relations + observation["query"][:, 1]
        return table.index_select(0, rows)

    def logits(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        relation, _, gap = observation["actions"].unbind(2)  # Each is [batch, actions].
        followed = self.row(self.follows, observation).gather(1, relation)
        return SPEED * (followed + self.row(self.by_age, observation) * gap.log1p())

    def value(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        """Only actor-critic and PPO need this."""
        return self.row(self.usual_return, observation)[:, 0]
