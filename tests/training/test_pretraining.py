"""PathSum's statistics, the synthetic worlds, pretraining, and forecasts without training."""

import json
import shutil
import warnings
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
import torch
from support.graphs import dataset_of, random_facts
from support.sheets import saved
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tkgrl
from tkgrl import DataWarning, UserError
from tkgrl._kernels.routes import LIFTS
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.inputs import Bags
from tkgrl.agents.pathsum.start import SHIPPED, start_weights
from tkgrl.agents.pathsum.statistics import Replay, Statistics
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.data.catalog import benchmarks
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.summary import summarise
from tkgrl.data.worlds.generating import PROCESSES, followed, generate_world
from tkgrl.data.worlds.processes import Happenings
from tkgrl.runs.storage import read_tensors, write_tensors
from tkgrl.training import pretraining

SMALL = dataset_of(random_facts(0))
BRIEF = {"worlds": 2, "world_facts": 600, "updates": 6, "checkpoints": 2, "width": 16, "progress": False}


def fit(data, out, **settings):
    return tkgrl.fit("pathsum", data, out=out, progress=False, baselines=False, **settings)


def test_lifts_and_shares_by_hand():
    """Ten queries of relation 0 each offer two partners: the answer by relation 0, and another by 1."""

    cells = np.tile([[5], [6]], (10, LIFTS))  # The answer has a state of its own too.

    def replay(facts):
        bags = Bags(np.arange(21), np.tile([0, 1], 10), np.ones((20, 4), dtype=np.float32))
        hits, shares = np.tile([[1], [0]], (10, LIFTS)), np.tile([1, 0], (10, 1))
        return Replay(np.arange(0, 21, 2), bags, cells, hits.astype(np.float32), shares.astype(np.float32))

    statistics = Statistics(2, 2)
    statistics.gather(np.array([[0, 0, 1, 4]] * 10), replay, 100)
    asked = TimedQueries(None, np.array([0, 1, 0]), np.array([5, 5, 4]), None)
    out, bags = (
        np.zeros((3, 4 * LIFTS), np.float32),
        Bags(np.arange(4), np.zeros(3, int), np.ones((3, 4), np.float32)),
    )
    statistics.write_lifts(asked, np.arange(4), bags, np.full((3, LIFTS), 5), out, 0)
    expected = 10 * (10 + 3) / (20 + 3 / (10.5 / 25))  # Hits of relation 0, at the rate of its query.
    general = (10 + 3) / (expected + 3)
    assert np.exp(out[:, 0]) == pytest.approx([12 / (expected * general + 2) * general, general, 1], rel=1e-5)
    assert out[:, -1] == pytest.approx(out[:, 0])
    usual = 10.1 / 10.2
    numbers = np.exp(statistics.of_queries(asked))
    assert numbers[:, 0] - 0.01 == pytest.approx([2 * (10 + 5 * usual) / 15, 2 * usual, 1], rel=1e-5)
    assert numbers[:, -1] == pytest.approx([11, 1, 1])


@pytest.mark.slow
def test_statistics_come_only_from_facts_before_the_query(demo):
    model, rng = tkgrl.without_training(demo).model, np.random.default_rng(0)
    day, facts = int(model.policy.statistics.ends[-2]) + 1, demo.facts
    queries = facts[facts[:, 3] == day][:, [0, 1, 3]]
    other = facts.copy()
    other[facts[:, 3] >= day, :3] = rng.permuted(facts[facts[:, 3] >= day, :3], axis=0)
    history = History.of(facts, demo.num_entities, demo.num_relations).until(day)

    def scores_after(counted):
        view = History.of(counted, demo.num_entities, demo.num_relations)
        model.policy.gather(
            model._traces(view), model.time_scales, with_inverses(counted, demo.num_relations)
        )
        return model.log_probabilities(history, queries)

    expected = scores_after(facts)
    np.testing.assert_allclose(scores_after(other), expected, atol=1e-5)
    assert np.abs(scores_after(facts[:0]) - expected).max() > 0.5


def test_worlds_are_seeded_and_each_process_has_its_trait():
    worlds = {process.__name__: generate_world(PROCESSES.index(process), size=4000) for process in PROCESSES}
    assert worlds["reactions"].fingerprint == generate_world(0, size=4000).fingerprint
    assert worlds["reactions"].fingerprint != generate_world(0, seed=1, size=4000).fingerprint
    assert all(
        world.synthetic and world.split_by_time and len(world.facts) > 400 for world in worlds.values()
    )
    facts = {name: world.facts for name, world in worlds.items()}
    assert summarise(worlds["spells"])["repeated_share"] > 0.3
    assert summarise(worlds["arrivals"])["repeated_share"] == 0
    assert not set(facts["market"][:, 0]) & set(facts["market"][:, 2])
    assert (facts["arrivals"][:, 2] < facts["arrivals"][:, 0]).all()
    assert (
        np.ptp(np.bincount(facts["leagues"][:, [0, 2]].ravel()))
        < 0.1 * len(facts["leagues"]) / worlds["leagues"].num_entities
    )


def test_every_world_can_be_split_whatever_its_settings():
    assert all(len(generate_world(number, seed=3, size=500).test) for number in range(120))


def test_a_rule_follows_the_latest_earlier_fact():
    events = Happenings(*np.array([[0, 0, 1, 5], [1, 1, 2, 1], [1, 1, 3, 4], [1, 1, 4, 6], [5, 0, 0, 9]]).T)
    assert np.transpose(followed(events, events.relation == 0, events.relation == 1)).tolist() == [
        [0, 0, 3, 5]
    ]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    file = tmp_path_factory.mktemp("pretrained") / "ours.safetensors"
    return file, tkgrl.pretrain_weights(
        [SMALL, generate_world(3, size=500)], out=file, hold_out=[SMALL], **BRIEF
    )


@pytest.mark.slow
def test_pretraining_resumes_exactly_and_charts_its_validation(weights, tmp_path, monkeypatch):
    (whole, about), file = weights, tmp_path / "ours.safetensors"
    assert [name for name, _ in about["tables"]] == ["market-3"]
    tables = {"tables": [SMALL, generate_world(3, size=500)], "out": file, "hold_out": [SMALL]}

    def stop(message):
        if message.startswith("update 3"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tkgrl.training.pretraining.report", stop)
        tkgrl.pretrain_weights(**tables, **BRIEF)
    for changes, cause in (({}, "--resume"), ({"resume": True, "updates": 7}, "other tables or settings")):
        with pytest.raises(UserError, match=cause):
            tkgrl.pretrain_weights(**tables, **BRIEF | changes)
    assert tkgrl.pretrain_weights(**tables, **BRIEF, resume=True) == about
    ours, theirs = (
        read_tensors(path.with_name("ours-training") / "state.safetensors")[0] for path in (file, whole)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    events = EventAccumulator(str(tmp_path / "ours-training")).Reload()
    assert [point.step for point in events.Scalars(f"valid/mrr/{SMALL.name}")] == [3, 6]


def test_held_out_tables_of_one_name_each_count(tmp_path):
    held = [replace(generate_world(number, 0, 600), name="events") for number in (0, 1)]
    once = BRIEF | {"worlds": 1, "updates": 1}
    best = tkgrl.pretrain_weights(out=tmp_path / "weights.safetensors", hold_out=held, **once)["best"]
    assert best["mean"] == pytest.approx((best["mrr"]["events-1"] + best["mrr"]["events-2"]) / 2)


def test_a_held_out_file_is_not_learnt_as_part_of_a_larger_table(tmp_path):
    for month in (1, 2, 3):
        rows = (f"e{day % 5},meets,e{day % 7},2024-0{month}-{day:02}\n" for day in range(1, 29))
        (tmp_path / f"{month}.csv").write_text("subject,relation,object,time\n" + "".join(rows))
    given = (
        {"out": tmp_path / "weights.safetensors", "hold_out": [tmp_path / "1.csv"]} | BRIEF | {"worlds": 0}
    )
    with pytest.raises(UserError, match="is held out, but"):
        tkgrl.pretrain_weights([tmp_path / "*.csv"], **given)
    assert tkgrl.pretrain_weights([[tmp_path / "2.csv", tmp_path / "3.csv"]], **given)["best"]["mrr"]


def test_a_second_pretraining_on_one_file_is_refused_at_any_moment(tmp_path, monkeypatch):
    out, learn = tmp_path / "weights.safetensors", pretraining._Pretrainer._learn
    once = BRIEF | {"worlds": 1, "updates": 1}

    def learn_beside_another(*arguments):
        with pytest.raises(UserError, match="Another process"):
            tkgrl.pretrain_weights(out=out, **once)
        return learn(*arguments)

    def finish_another_while_loading(_):
        monkeypatch.undo()
        monkeypatch.setattr(pretraining._Pretrainer, "_learn", learn_beside_another)
        tkgrl.pretrain_weights(out=out, seed=1, **once)

    monkeypatch.setattr(pretraining, "choose_device", finish_another_while_loading)
    with pytest.raises(UserError, match="started before"):
        tkgrl.pretrain_weights(out=out, **once)
    assert read_tensors(out)[1]["settings"]["seed"] == 1


def test_weights_of_a_stopped_pretraining_say_so_until_it_is_finished(tmp_path, monkeypatch):
    out, brief = tmp_path / "weights.safetensors", BRIEF | {"worlds": 1}
    config = PathSumConfig(start=str(out), width=16)

    def stop_before_the_state(path, *content):
        if path != out:
            raise KeyboardInterrupt
        write_tensors(path, *content)

    with monkeypatch.context() as patch:
        patch.setattr(pretraining, "write_tensors", stop_before_the_state)
        with pytest.raises(KeyboardInterrupt):
            tkgrl.pretrain_weights(out=out, **brief)
    with pytest.warns(DataWarning, match="update 3 of 6 of an unfinished"):
        start_weights(config)
    tkgrl.pretrain_weights(out=out, resume=True, **brief)
    with warnings.catch_warnings(action="error"):
        start_weights(config)


@pytest.mark.slow
def test_no_epochs_leave_the_start_as_it_is_and_the_run_has_its_own_copy(weights, tmp_path):
    file = shutil.copy(weights[0], tmp_path / "copy.safetensors")
    fit(SMALL, tmp_path / "run", start=file, width=16, epochs=0)
    file.unlink()
    network = tkgrl.load_run(tmp_path / "run").model.policy.network
    torch.testing.assert_close(network.portable_weights(), read_tensors(weights[0])[0], rtol=0, atol=0)
    assert not network.relations.any()


@pytest.mark.slow
def test_training_that_gains_nothing_on_validation_is_undone(demo, tmp_path):
    data = replace(demo, train=demo.train[-800:])
    spoilt = fit(data, tmp_path / "a", epochs=1, learning_rate=1.0, review=False)
    assert spoilt.metrics["test"] == fit(data, tmp_path / "b", epochs=0).metrics["test"]


@pytest.mark.slow
def test_a_setting_that_the_shipped_weights_cannot_fit(tmp_path, cli, refused):
    train = ("train", "--epochs=0", "--no-baselines", "--width=8", "--out", tmp_path / "run")
    assert "shipped weights have the width 64" in refused(*train, "--start=pretrained")
    assert "note: PathSum starts at random" in cli(*train)[2]
    assert tkgrl.load_run(tmp_path / "run").config.start == "random"


@pytest.mark.slow
def test_weights_that_do_not_fit_are_refused_before_a_run_is_started(weights, tmp_path):
    tensors, about = read_tensors(SHIPPED)
    write_tensors(tmp_path / "later", tensors, about | {"format": 99})
    write_tensors(tmp_path / "nan", tensors | {"trust": tensors["trust"] * np.nan}, about)
    (tmp_path / "changed").write_bytes(SHIPPED.read_bytes()[:-4] + b"1234")
    torch.save(tensors, tmp_path / "pickled")
    causes = {
        "later": "another version",
        "nan": "not finite",
        "changed": "checksum",
        "pickled": "not a safetensors",
        "none": "missing",
    }
    for file, cause in (causes | {weights[0]: "width 64"}).items():
        with pytest.raises(UserError, match=cause):
            fit(SMALL, tmp_path / "run", start=str(tmp_path / file))
    assert not (tmp_path / "run").exists()


def test_the_shipped_weights_are_small_and_saw_no_benchmark():
    names = {name for role in ("tables", "held_out") for name, _ in read_tensors(SHIPPED)[1][role]}
    assert SHIPPED.stat().st_size < 5e6
    assert len(names) > 10
    assert names.isdisjoint([*benchmarks(), "demo"])


def test_without_training_it_beats_the_baselines_on_the_demo(demo):
    backtest = tkgrl.without_training(demo).backtest
    assert all(rival["lead"] > 2 * rival["lead_error"] for rival in backtest["baselines"].values())


DAYS = [str(date(2024, 1, 1) + timedelta(day)) for day in range(280)]
RAIDS = [("Reds", "raid", "Dock" if n % 7 == 3 else "Mill", day) for n, day in enumerate(DAYS)]


@pytest.mark.slow
def test_rows_of_one_step_all_count(tmp_path):
    answers = fit(RAIDS, tmp_path, time_unit="week").predict("Reds", top=2).answers
    assert [answer.probability for answer in answers] == pytest.approx([6 / 7, 1 / 7], abs=0.05)


def test_a_table_in_place_of_a_run(tmp_path, cli, refused):
    file = saved(
        tmp_path / "raids.csv",
        [("on", "who", "what", "whom", "source"), *((t, s, r, o, "AP") for s, r, o, t in RAIDS)],
    )
    ask = (file, "--columns=who,what,whom,on", "--subject=Reds", "--keep=source")
    status, output, errors = cli("explain", *ask, "--json", "--html", tmp_path / "a.html")
    forecast = json.loads(output)
    assert status == 0
    assert forecast["query"]["time"] == "2024-10-07"
    assert forecast["answers"][0]["entity"] == "Mill"
    assert all(answer["factor"] == pytest.approx(1, rel=1e-4) for answer in forecast["answers"])
    for text in (forecast["cautions"][0], errors, (tmp_path / "a.html").read_text(encoding="utf-8")):
        assert "is untrained" in text
        assert "for recurrency" in text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.html", "raids.csv"]
    assert "Which columns" in refused("predict", file, "--subject=Reds")


@pytest.mark.parametrize(
    "rows", [RAIDS[:10], RAIDS[:1], [(*row[:3], DAYS[0]) for row in RAIDS[:10]]], ids=len
)
def test_a_tiny_table_gets_a_forecast_with_a_caution(rows):
    forecast = tkgrl.without_training(rows).explain("Reds")
    assert forecast.answers[0].entity == "Mill"
    assert "very few" in forecast.cautions[0]


def test_a_relation_of_newer_events_is_used_at_once():
    trades = [("Reds", "trade", "Fair", day) for day in DAYS[-30::3]]
    with pytest.warns(DataWarning, match="1 new"):
        newer = tkgrl.without_training(RAIDS).with_events(trades)
    assert [newer.predict("Reds", relation).answers[0].entity for relation in ("raid", "trade")] == [
        "Mill",
        "Fair",
    ]
