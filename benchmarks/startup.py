"""Time `train --dataset icews14` from the command to the end of its first batch, beside an earlier commit.

A first start has no compiled kernels, as after a fresh install. Run it on a quiet machine.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.against import ROOT, export
from benchmarks.targets import Verdicts

_ROUNDS, _STOPPED = 3, 77
# The optimiser is patched once the command imports it. Importing it here would bring torch in too early.
_STOP_AFTER_ONE_UPDATE = f"""
import builtins, sys, time, tkgrl.train

def stop(*_):
    print(time.time())
    sys.exit({_STOPPED})

def importing(*arguments, real=builtins.__import__, **named):
    module = real(*arguments, **named)
    if arguments[0].endswith(".optimiser") and hasattr(module, "Optimiser"):
        builtins.__import__, step = real, module.Optimiser.step
        module.Optimiser.step = lambda *given: stop(step(*given))
    return module

builtins.__import__ = importing
tkgrl.train.main(["--agent", sys.argv[1], "--dataset", "icews14", "--out", sys.argv[2]])
"""


def seconds_to_first_batch(source: Path, agent: str, scratch: Path) -> float:
    """The kernels are cached in `scratch`."""
    with TemporaryDirectory() as out:
        command = [sys.executable, "-c", _STOP_AFTER_ONE_UPDATE, agent, out]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(scratch), "PYTHONPATH": str(source)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        started = time.time()
        done = subprocess.run(command, cwd=source, env=environment, capture_output=True, text=True)
    if done.returncode != _STOPPED:
        raise SystemExit(f"Training ended before its first update.\n{done.stderr}")
    return float(done.stdout) - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--agent", default="titer")
    options, verdicts = parser.parse_args(), Verdicts()
    with TemporaryDirectory() as temporary:
        export(options.commit, old := Path(temporary, "source"))
        subprocess.run(
            [sys.executable, "-m", "compileall", "-q", old, ROOT / "tkgrl"], check=True
        )  # As pip does.
        rounds = [
            [
                seconds_to_first_batch(source, options.agent, Path(temporary, f"{number}-{source.name}"))
                for source in (ROOT, old)
                for _ in ("first", "later")
            ]
            for number in range(_ROUNDS)
        ]
    first, later, old_first, old_later = map(median, zip(*rounds, strict=True))
    verdicts.report("a first start, s", first, None)
    verdicts.report(f"at {options.commit}", old_first, None)
    verdicts.report("a later start, s", later, None)
    verdicts.report(f"at {options.commit}", old_later, None)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
