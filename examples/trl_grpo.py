"""Train a language model on the tool environment by TRL's GRPO. Needs the `trl` extra.

python examples/trl_grpo.py [MODEL [STEPS]]
"""

import sys
import tempfile
from functools import partial

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from tkgrl.envs.tools import ToolEnv


def train(model: str = "Qwen/Qwen3-0.6B", steps: str = "3") -> None:
    make_env = partial(ToolEnv, "demo", "train", anonymous=True)
    # `reset` gets each row's `index`, so that the rollouts of a group have one question. TRL adds that
    # question to the last message.
    rows = [
        {"prompt": [{"role": "user", "content": ""}], "index": n} for n in range(make_env().num_questions)
    ]
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            max_steps=int(steps),
            num_generations=4,
            per_device_train_batch_size=4,
            max_completion_length=256,
            chat_template_kwargs={"enable_thinking": False},
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            bf16=False,
        )
        GRPOTrainer(
            model, args=config, train_dataset=Dataset.from_list(rows), environment_factory=make_env
        ).train()


if __name__ == "__main__":
    train(*sys.argv[1:])
