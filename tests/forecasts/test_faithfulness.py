import json

import numpy as np
import pytest
from support.graphs import dataset_of

import tkgrl
from tkgrl.interfaces.paths import Hop, Path, Support

# e0 meets e1 at steps 0 and 1, and is visited by e2 at every step.
DATA = dataset_of([[0, 0, 1, 0], [0, 0, 1, 0], [0, 0, 1, 1], *([2, 1, 0, t] for t in range(20))], entities=4)


class Honest(tkgrl.Forecaster):
    """Gives e1 0.1, and 0.3 more for each step at which the subject met it. Those facts are its evidence."""

    normalised = True

    def steps(self, history, subject):
        return history.past_answers(np.array([subject]), np.array([0])).step.tolist()

    def score(self, history, queries):
        shares = [0.1 + 0.3 * len(self.steps(history, subject)) for subject in queries[:, 0]]
        return np.log([[(1 - share) / 3, share, (1 - share) / 3, (1 - share) / 3] for share in shares])

    def support(self, history, query, answers, limit):
        paths = [Path(1, (Hop("fact", 1, ((0, 0, 1, t),)),)) for t in self.steps(history, query[0])]
        return [Support(paths * (answer == 1), 2) for answer in answers.tolist()]


class Lying(Honest):
    """Forecasts alike, but shows two visits."""

    def support(self, history, query, answers, limit):
        paths = [Path(1, (Hop("fact", 2, ((0, 4, 2, t),)),)) for t in (5, 6) if query[0] == 0]
        return [Support(paths, 2) for _ in answers]


def test_a_hand_worked_case_tells_honest_evidence_from_false(tmp_path):
    honest, lying = (
        tkgrl.fit(kind, DATA, out=tmp_path / kind.__name__, progress=False) for kind in (Honest, Lying)
    )
    result = honest.faithfulness()
    # Half of the queries are e2's, which has no evidence, and whose first answer has 0.3 whatever is deleted.
    assert (result["queries"], result["median_facts"], result["evidence_matters_most"]) == (6, 1, 0.5)
    assert result["probability"] == pytest.approx(0.5)
    for name in ("evidence", "only_latest"):
        assert (result[name]["probability"], result[name]["fall"]) == pytest.approx((0.2, 3 / 7))
    assert result["random"]["fall"] == result["latest"]["fall"] == result["only_evidence"]["fall"] == 0
    assert (lying.faithfulness()["evidence"]["fall"], lying.faithfulness()["evidence_matters_most"]) == (0, 0)

    summary = next(summary for summary in lying.patterns() if summary["asks_for"] == "subject")
    [pattern] = summary["patterns"]
    assert (summary["relation"], summary["queries"], pattern["share"]) == ("r1", 3, 1)
    assert pattern["steps"] == [{"kind": "fact", "relation": "r1", "backwards": True}]
    assert pattern["right"] == pytest.approx(0.1)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["pathsum", "titer", "cluster"])
def test_the_agents_evidence_matters_more_than_other_facts(agent, trained):
    result = trained(agent).faithfulness(sample=12)
    assert result["evidence"]["fall"] > result["random"]["fall"] + 0.2


@pytest.mark.slow
def test_the_command_finds_the_planted_rule(trained, cli, refused):
    flags = ("--patterns", "--faithfulness", "--sample", 4)
    output = cli("evaluate", trained("titer").path, *flags)[1]
    assert "X --[Consult]--> . --[Take advice from]--> ?" in output
    assert "as many others" in output
    result = json.loads(cli("evaluate", trained("recurrency").path, *flags, "--json")[1])
    assert {"test", "protocol", "faithfulness", "patterns"} <= set(result)
    assert "gives no evidence" in refused("evaluate", trained("regcn").path, "--faithfulness")
