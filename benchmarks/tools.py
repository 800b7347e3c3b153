"""Whether the tools of `ToolEnv` suffice, and how fast they answer: the scripted example on `icews14`."""

import argparse
import runpy
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tkgrl
from benchmarks.targets import Target, Verdicts


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    play = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "scripted_tool_user.py"))["play"]
    seconds, verdicts = list[float](), Verdicts()

    def timed(tool: Callable[..., str]) -> Callable[..., str]:
        def call(*arguments: Any, **keywords: Any) -> str:
            started = time.perf_counter()
            reply = tool(*arguments, **keywords)
            seconds.append(time.perf_counter() - started)
            return reply

        return call

    def scripted(question: str, tools: Mapping[str, Callable[..., str]]) -> None:
        play(question, {name: timed(tool) for name, tool in tools.items()})

    result = tkgrl.evaluate_tool_user(scripted, "icews14")
    print(result["protocol"], result["episodes"], sep="\n")
    verdicts.report("test MRR", 100 * result["test"]["mrr"], Target(37.4))
    verdicts.report("calls a second", len(seconds) / sum(seconds), Target(2_000, 20_000))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
