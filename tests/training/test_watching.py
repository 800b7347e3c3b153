"""A view of training: callbacks, the weights of each epoch, and learning curves."""

import json

import numpy as np
import pytest
import torch
from released.write_runs import SMALL, events
from support.curves import assert_same_run
from support.curves import events as logged
from support.graphs import TwoPhase

import tkgrl
from tkgrl import UserError
from tkgrl.extend import Callback

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

DATA = tkgrl.load_dataset(events())


@pytest.fixture
def fit(tmp_path):
    def train(agent=TwoPhase, out=None, **given):
        out = out or tmp_path / str(len(list(tmp_path.iterdir())))
        return tkgrl.fit(
            agent, DATA, out=out, progress=False, baselines=False, **SMALL.get(agent, {}) | given
        )

    return train


class Recorder(Callback):
    def __init__(self, stop_at=None):
        self.calls, self.stop_at = [], stop_at

    def _note(self, event, progress):
        self.calls.append((event, progress.phase, progress.epochs, progress.updates, bool(progress.valid)))
        assert not progress.model.training
        torch.rand(3)  # Which must not move the training's own random stream.
        return (event, progress.updates) != self.stop_at

    def on_training_start(self, progress):
        return self._note("start", progress)

    def on_update(self, progress):
        progress.record("mine/twice_the_loss", 2 * progress.figures["loss"])
        return self._note("update", progress)

    def on_epoch_end(self, progress):
        return self._note("epoch", progress)

    def on_training_end(self, progress):
        self._note("end", progress)


def test_a_callback_is_told_of_everything_in_order_and_changes_nothing(fit):
    run = fit(callbacks=[recorder := Recorder()], validate_every=2)
    expected = [("start", "first", 0, 0, False)]
    for epoch in range(6):
        phase = "first" if epoch < 3 else "second"
        expected += [("update", phase, epoch, 4 * epoch + n, False) for n in (1, 2, 3, 4)]
        expected.append(("epoch", phase, epoch + 1, 4 * epoch + 4, epoch % 3 > 0))
    assert recorder.calls == [*expected, ("end", "second", 6, 24, True)]
    assert_same_run(run, fit(validate_every=2))
    assert len(logged(run.path)["mine/twice_the_loss"]) == 24


@pytest.mark.parametrize("stop_at", [("start", 0), ("update", 2), ("epoch", 4), ("update", 14)])
def test_false_stops_training_and_the_run_is_finished_with_what_it_has_learned(stop_at, fit):
    run = fit(callbacks=(recorder := Recorder(stop_at)), validate_every=2)
    assert (recorder.calls[-1][0], recorder.calls[-1][3]) == ("end", stop_at[1])
    assert tkgrl.load_run(run.path, TwoPhase).evaluate()["test"] == run.metrics["test"]
    untrained = fit(epochs=0).model.by_subject
    assert torch.equal(run.model.by_subject, untrained) == (stop_at[1] == 0)


@pytest.mark.parametrize("agent", ["pathsum", "cluster"])
def test_an_agent_of_several_phases_forecasts_after_a_stop_in_its_first(agent, fit):
    seen = []
    run = fit(agent, callbacks=[lambda progress: seen.append(progress.valid["mrr"]) or False])
    assert seen == [pytest.approx(run.metrics["valid"]["mrr"], abs=0.01)]


@pytest.mark.parametrize("wrong", [3, [Recorder], ["name"]])
def test_what_is_no_callback_is_refused(wrong, fit):
    with pytest.raises(UserError, match="callback"):
        fit(callbacks=wrong)


def test_each_kept_epoch_opens_and_validates_as_the_curve_says(fit, cli, refused):
    run = fit(keep_epochs=True)
    assert [(point["epochs"], point["updates"]) for point in run.curve] == [(n, 4 * n) for n in range(7)]
    assert len({point["mrr"] for point in run.curve}) > 4
    for point in run.curve:
        earlier = tkgrl.load_run(run.path, TwoPhase, epoch=point["epochs"])
        assert earlier.evaluate("valid")["valid"]["mrr"] == pytest.approx(point["mrr"])
    assert "after epoch 6" in earlier.predict(DATA.entities[0], "meets").to_dict()["cautions"][0]
    with pytest.raises(UserError, match="not those of epoch 6"):
        tkgrl.compare_runs([earlier])

    named = ["evaluate", "--plugin", "support.graphs:TwoPhase", "--split", "valid", "--json", "--epoch"]
    result = json.loads(cli(*named, 2, run.path)[1])
    assert (result["epoch"], result["valid"]["mrr"]) == (2, pytest.approx(run.curve[2]["mrr"]))
    assert "It has 0, 1, 2, 3, 4, 5, 6" in refused(*named, 7, run.path)
    assert "Train with --keep-epochs" in refused(*named, 1, fit().path)


@pytest.mark.parametrize("after", [1, 4])
def test_a_resumed_run_has_the_same_curve_and_goes_on_keeping_epochs(after, fit, tmp_path):
    def interrupt(progress):
        if progress.epochs == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(out=tmp_path / "broken", callbacks=[interrupt], keep_epochs=True)
    resumed, whole = fit(out=tmp_path / "broken", resume=True), fit()
    assert [point | {"seconds": 0} for point in resumed.curve] == [
        point | {"seconds": 0} for point in whole.curve
    ]
    assert len(list((resumed.path / "epochs").iterdir())) == 7


def test_tensorboard_starts_before_the_first_update_and_shows_relations_walks_and_rules(fit):
    run = fit("titer", epochs=2, batch_size=64)
    series = logged(run.path)

    def points(tag):
        return [(point.step, point.tensor_proto.float_val[0]) for point in series[tag]]

    untrained = fit("titer", epochs=0).metrics["valid"]["mrr"]
    assert points("valid/mrr")[0] == (0, pytest.approx(untrained))
    best = int(np.argmax([mrr for _, mrr in points("valid/mrr")[1:]])) + 1
    for part in run.evaluate("valid", by="relation")["valid"]["by"]["relation"]:
        assert points(f"valid_mrr_by_relation/{part['part']}")[best][1] == pytest.approx(part["mrr"])

    walks, rules = (
        [point.tensor_proto.string_val[0].decode() for point in series[tag]]
        for tag in ("training_walks", "top_rules")
    )
    assert len(walks) == len(rules) == 2
    assert "X --[meets]--> ?" in rules[-1]
    blocks = [block.splitlines() for block in walks[-1].split("\n    \n")]
    assert len(blocks) == 4
    for asked, *drawn in blocks:
        assert DATA.timeline.step(asked.split()[0]) <= DATA.train[-1, 3]
        true = asked.partition("(true: ")[2][:-1]
        assert [line.split()[0] == "hit" for line in drawn] == [line.endswith(f" {true}") for line in drawn]


def test_compare_has_each_seed_s_curve_and_says_which_runs_a_label_covers(fit, cli, tmp_path):
    runs = [fit(seed=seed) for seed in (0, 1)]
    [row] = tkgrl.compare_runs(runs, baseline=False)["rows"]
    assert row["curves"] == [run.curve for run in runs]
    named = ["compare", *(run.path for run in runs), "--plugin", "support.graphs:TwoPhase", "--names", "Ours"]
    status, output, _ = cli(*named, "--plot", tmp_path / "plot.svg")
    assert (status, output.splitlines()[-1]) == (0, f"Runs of Ours: {runs[0].path}, {runs[1].path}.")
    assert "Learning curves" in (tmp_path / "plot.svg").read_text(encoding="utf-8")
