"""Make a tiny language model that has learned the form of a tool call from an agent's transcripts.

It is no forecaster. It lets `examples/trl_grpo.py FOLDER` be tried on a CPU. Needs the `trl` extra.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from trl.chat_template_utils import qwen3_chat_template

import tkgrl
from tkgrl.envs.tools import ToolEnv
from tkgrl.envs.tools.env import TOOLS

_MARKS = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>", "<think>", "</think>"]
_ITS_TURN = re.compile(r"(?<=<\|im_start\|>assistant\n).*?<\|im_end\|>", re.DOTALL)
_NO_THOUGHT = "<think>\n\n</think>\n\n"
_TOKENS, _TRANSCRIPTS, _PASSES = 3000, 500, 3


def conversations() -> list[Any]:
    """Those of a briefly trained TITer on the demo."""
    with tempfile.TemporaryDirectory() as folder:
        run = tkgrl.fit("titer", out=Path(folder, "run"), hops=1, epochs=1, baselines=False)
        tkgrl.write_transcripts(run, file := Path(folder, "all.jsonl"), sample=_TRANSCRIPTS, anonymous=True)
        return [json.loads(line)["messages"] for line in file.read_text(encoding="utf-8").splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where the model goes")
    folder = parser.parse_args().folder
    tokenizer = transformers.Qwen2Tokenizer(eos_token="<|im_end|>", chat_template=qwen3_chat_template)
    tools = [getattr(ToolEnv(), name) for name in sorted(TOOLS)]
    texts = [tokenizer.apply_chat_template(each, tools, tokenize=False) for each in conversations()]
    # Without thinking, the template starts each turn that is to be generated with an empty thought.
    texts = [text.replace("assistant\n<tool_call>", f"assistant\n{_NO_THOUGHT}<tool_call>") for text in texts]
    tokenizer = tokenizer.train_new_from_iterator(texts, _TOKENS)
    tokenizer.add_tokens(_MARKS)

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=True, **sizes, **ends)
    )
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, _PASSES * len(texts), pct_start=0.05)
    for text in texts * _PASSES:
        encoded = tokenizer(text, return_offsets_mapping=True, return_tensors="pt")
        ids, starts = encoded["input_ids"], encoded["offset_mapping"][..., 0]
        turns = [(starts >= turn.start()) & (starts < turn.end()) for turn in _ITS_TURN.finditer(text)]
        model(ids, labels=ids.where(torch.stack(turns).any(dim=0), -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    print(f"{model.num_parameters():,} weights")


if __name__ == "__main__":
    main()
