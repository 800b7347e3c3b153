"""How much of a forecast rests on the facts of its top three paths, for fixed test queries."""

import argparse

import tkgrl
from benchmarks.targets import Target, Verdicts
from tkgrl.forecasts.faithfulness import faithfulness_text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--sample", type=int, default=300)
    options, verdicts = parser.parse_args(), Verdicts()
    for run in map(tkgrl.load_run, options.runs):
        result = run.faithfulness(sample=options.sample)
        print(f"{run}\n{faithfulness_text(result)}")
        margin = 100 * (result["evidence"]["fall"] - result["latest"]["fall"])
        verdicts.report(
            "the fall, less the control's, %", margin, Target(65, 80) if run.agent == "pathsum" else None
        )
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
