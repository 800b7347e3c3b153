"""Train sb3-contrib's MaskablePPO on the synthetic demo, and rank its policy. Needs the sb3 extra."""

import argparse
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

import tkgrl
from tkgrl.envs.sb3 import SB3VecEnv
from tkgrl.extend import Observation

WALK: dict[str, Any] = {"dataset": "demo", "hops": 2, "max_actions": 20}
ROLLOUT = 1024


class ActionScores(BaseFeaturesExtractor):
    """One feature for each action on offer, from its relation, its age, the hop and the relation asked."""

    def __init__(self, space: gymnasium.spaces.Dict) -> None:
        actions, hop = space["actions"], space["hop"]
        assert isinstance(actions, gymnasium.spaces.Box)
        assert isinstance(hop, gymnasium.spaces.Box)
        super().__init__(space, features_dim=len(actions.high))
        relations, hops = int(actions.high[0, 0]) + 1, int(hop.high[0]) + 1
        self.follows = torch.nn.Parameter(torch.zeros(hops, relations, relations))
        self.by_age, self.by_relation = (
            torch.nn.Parameter(torch.zeros(hops, size)) for size in (1, relations)
        )

    def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        hop, asked = observation["hop"].long(), observation["query"][:, 1:2].long()  # Ids arrive as floats.
        relation, age = observation["actions"][:, :, 0].long(), observation["actions"][:, :, 2].log1p()
        return (
            self.follows[hop, asked, relation] + self.by_relation[hop, relation] + self.by_age[hop, 0] * age
        )


def make_env(**keywords: Any) -> gymnasium.Env[Any, Any]:
    return Monitor(gymnasium.make("tkgrl:tkgrl/TemporalWalk-v1", **WALK | keywords))


def make_envs(vector: str) -> VecEnv:
    if vector == "native":
        return SB3VecEnv(64, "tkgrl/TemporalWalk-v1", **WALK)
    return SubprocVecEnv([make_env] * 2) if vector == "processes" else DummyVecEnv([make_env] * 2)


def train(envs: VecEnv, steps: int) -> MaskablePPO:
    model = MaskablePPO(
        "MultiInputPolicy",
        envs,
        learning_rate=0.02,
        n_steps=ROLLOUT // envs.num_envs,
        batch_size=256,
        n_epochs=4,
        policy_kwargs={"features_extractor_class": ActionScores, "net_arch": []},
        seed=0,
        device="cpu",
    )
    # The features are the logits.
    torch.nn.init.eye_(model.policy.get_parameter("action_net.weight")).requires_grad_(False)
    # The ordinary evaluation callback would not ask for masks.
    watcher = MaskableEvalCallback(
        make_env(split="valid"), n_eval_episodes=50, eval_freq=steps // envs.num_envs, verbose=0
    )
    return model.learn(steps, callback=watcher)


def logits_of(model: MaskablePPO, observation: Observation) -> torch.Tensor:
    tensors, _ = model.policy.obs_to_tensor(observation)
    return model.policy.get_distribution(tensors).distribution.logits  # type: ignore[union-attr]


def at_random(observation: Observation) -> np.ndarray:
    return np.zeros(observation["mask"].shape)


def validation_mrr(policy: Any) -> float:
    return tkgrl.evaluate_policy(policy, make_env(), "valid", beam=20)["valid"]["mrr"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vector", choices=("native", "one-process", "processes"), default="native")
    parser.add_argument("--steps", type=int, default=40_000)
    options = parser.parse_args()
    envs = make_envs(options.vector)
    policies = {"MaskablePPO": partial(logits_of, train(envs, options.steps)), "A random walker": at_random}
    envs.close()
    for name, policy in policies.items():
        print(f"{name}: validation MRR {100 * validation_mrr(policy):.2f}")
