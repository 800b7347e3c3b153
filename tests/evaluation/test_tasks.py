"""The tasks besides forecasting entities: their splits, views, metrics, commands and refusals."""

import json
from dataclasses import replace

import numpy as np
import pytest
from conftest import SMALLER
from support.graphs import dataset_of, edges_of, random_facts

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.data.one_shot import OneShotSettings, one_shot_periods
from tkgrl.data.splitting import for_interpolation
from tkgrl.models.simple import recent_partners

SPARSE = {"least_facts": 50, "most_facts": 900}  # Six of the demo's nine relations.
QUERY = ("--subject", "Alderbay", "--relation", "Invite")


@pytest.fixture(scope="module")
def interpolator(demo, tmp_path_factory):
    out = tmp_path_factory.mktemp("interpolation")
    return tkgrl.fit(
        "targcn", demo, task="interpolation", out=out, epochs=2, progress=False, **SMALLER["targcn"]
    )


@pytest.fixture(scope="module")
def one_shot(demo, tmp_path_factory):
    settings = SMALLER["ftag"] | SPARSE | {"assignment": 1, "background_updates": False}
    return tkgrl.fit(
        "ftag",
        demo,
        task="one-shot",
        out=tmp_path_factory.mktemp("one-shot"),
        epochs=1,
        progress=False,
        **settings,
    )


def slow_mrr(asked, true, scores_of):
    reciprocals, true = [], set(true)
    for s, r, o, t in asked:
        scores = scores_of(s, r, t)
        rivals = np.array([score for e, score in enumerate(scores) if (s, r, e, t) not in true])
        reciprocals.append(1 / (1 + (rivals > scores[o]).sum() + (rivals == scores[o]).sum() / 2))
    return np.mean(reciprocals)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "able"),
    [
        ("relation", "pathsum or regcn or hip or lgh-hkf"),
        ("interpolation", "targcn"),
        ("one-shot", "pathsum or ftag"),
    ],
)
def test_a_task_that_a_model_lacks_names_those_that_have_it(task, able, trained, refused, tmp_path):
    folder = trained("recurrency").path
    assert refused("train", "--agent=recurrency", "--task", task, "--out", tmp_path / "run").endswith(
        f"--agent {able}."
    )
    assert refused("evaluate", folder, "--task", task).endswith(f"--agent {able}.")
    assert not (tmp_path / "run").exists()
    if task == "one-shot":
        assert able in refused("predict", folder, *QUERY, "--support", "Dunbay", "Alderbay", "2024-03-01")


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["hip", "lgh-hkf"])
def test_the_history_models_forecast_relations(agent, trained):
    run = trained(agent)
    assert run.evaluate(task="relation")["test"]["mrr"] > 0.3  # Chance is 0.19.
    assert sum(
        answer.probability for answer in run.predict("Alderbay", object="Dunbay").answers
    ) == pytest.approx(1)


@pytest.mark.slow
def test_a_run_is_never_tested_on_splits_that_it_may_have_trained_on(
    interpolator, one_shot, trained, refused, tmp_path
):
    for run in (interpolator, one_shot):
        assert "Train again with --task entity" in refused("evaluate", run.path, "--task=entity")
        assert f"the {run.task} task" in refused(
            "train", "--agent=titer", "--critic", run.path, "--out", tmp_path
        )
        assert "no multi-step" in refused("evaluate", run.path, "--history=multi-step")
        assert "cannot be refitted" in refused("train", "--resume", "--refit", "--out", run.path)
        assert "started with the task" in refused("train", "--resume", "--task=entity", "--out", run.path)
        assert tkgrl.load_run(run.path).evaluate()["test"] == run.metrics["test"]
        assert tkgrl.fit(dataset="demo", resume=True, out=run.path, progress=False).task == run.task
    for agent, task in (("targcn", "interpolation"), ("ftag", "one-shot")):
        assert f"--task {task}" in refused("evaluate", trained(agent).path, "--task", task)


def test_interpolation_deals_out_distinct_facts_and_refuses_a_known_answer():
    facts = random_facts(0, count=600)
    data = for_interpolation(dataset_of(facts))
    assert sorted(data.facts.tolist()) == np.unique(facts, axis=0).tolist()
    assert not data.split_by_time
    assert len(data.valid) == len(data.test) == len(data.facts) // 10
    assert for_interpolation(data) is data
    with pytest.raises(tkgrl.UserError, match="1 held-out fact"):
        for_interpolation(replace(data, test=np.concatenate([data.test, data.train[:1]])))
    with pytest.raises(tkgrl.UserError, match="--task interpolation"):
        tkgrl.fit("targcn", data)


@pytest.mark.slow
def test_interpolation_sees_training_facts_alone_and_filters_those_of_every_split(interpolator, cli):
    data, asked = interpolator.dataset, edges_of(interpolator.dataset.test, 9)
    queries = np.array(asked)[:, [0, 1, 3]]
    scores = dict(
        zip(map(tuple, queries.tolist()), interpolator.score(queries, history=data.train), strict=True)
    )
    expected = slow_mrr(asked, edges_of(data.facts, 9), lambda *query: scores[query])
    assert interpolator.metrics["test"]["mrr"] == pytest.approx(expected, abs=1e-3)
    assert expected > 0.15
    assert np.array_equal(
        interpolator.score(queries[:1]), interpolator.score(queries[:1], history=data.train)
    )
    assert (
        "interpolation task, time-aware filter, training facts of all dates"
        in cli("evaluate", interpolator.path)[1]
    )


def test_held_out_facts_change_no_weight_of_an_interpolator(tmp_path):
    data = for_interpolation(dataset_of(random_facts(0, entities=11)))
    other = replace(data, test=data.test * [1, 1, 0, 1] + [0, 0, 11, 0])
    first, second = (
        tkgrl.fit(
            "targcn", each, task="interpolation", out=tmp_path / str(n), epochs=2, width=8, progress=False
        )
        for n, each in enumerate((data, other))
    )
    assert first.metrics["valid"] == second.metrics["valid"]
    assert first.model.entities.equal(second.model.entities)


@pytest.mark.slow
def test_an_interpolator_fills_a_gap_from_later_events(interpolator):
    name = interpolator.dataset.entities[77]
    later = [("Alderbay", relation, name, "2024-03-02") for relation in ("Invite", "Pay")]
    before, after = (
        predictor.predict("Alderbay", "Invite", time="2024-03-01", answer=name).answers[0]
        for predictor in (interpolator, interpolator.with_events(later))
    )
    assert after.rank < before.rank / 2
    assert after.probability > before.probability


def test_one_shot_periods_share_no_relation_and_no_step(demo):
    dealt = set()
    for assignment in range(3):
        train, valid, test = one_shot_periods(demo, OneShotSettings(assignment=assignment, **SPARSE)).values()
        tasks = [set(period.facts[:, 1]) for period in (train, valid, test)]
        assert sorted(r for own in tasks for r in own) == [0, 1, 2, 3, 7, 8]
        assert len(tasks[0]) == 4
        assert train.facts[-1, 3] < 134 <= valid.supports[:, 3].min()
        assert valid.facts[-1, 3] < 167 <= test.supports[:, 3].min()
        for period, end in ((train, 134), (valid, 167), (test, 200)):
            assert set(period.background[:, 1]) == {4, 5, 6}
            assert period.background[-1, 3] == end - 1
        [support] = test.supports
        own = demo.facts[(demo.facts[:, 1] == support[1]) & (demo.facts[:, 3] >= 167)]
        assert support[3] == own[0, 3]
        assert test.facts.tolist() == own[own[:, 3] > support[3]].tolist()
        dealt.add(frozenset(tasks[0]))
    assert len(dealt) > 1


def test_the_one_shot_split_of_icews14(real):
    train, valid, test = one_shot_periods(real("icews14"), OneShotSettings()).values()
    assert len(test.background) == 80_440
    assert len(set(train.facts[:, 1])) == 39
    assert train.background[-1, 3] == 244
    assert valid.background[-1, 3] == 304
    assert len(test.supports) <= 14


@pytest.mark.slow
def test_one_shot_ranks_all_entities_from_the_support_and_the_background(one_shot, cli):
    period = one_shot_periods(one_shot.dataset, one_shot.config)["test"]
    history, [(first, _, second, seen)] = History.of(period.background, 120, 9), period.supports

    def by_model(s, r, t):
        support = np.array([[first, second, seen] if r < 9 else [second, first, seen]])
        return one_shot.model.checked_extra("score_like", history.until(t), np.array([[s, t]]), support)[0]

    asked, test = edges_of(period.facts, 9), one_shot.metrics["test"]
    assert test["mrr"] == pytest.approx(slow_mrr(asked, asked, by_model), abs=1e-3)
    by_rule = slow_mrr(
        asked, asked, lambda *query: recent_partners(history.until(query[2]), np.array([query]))[0]
    )
    assert test["recent_partners"]["mrr"] == pytest.approx(by_rule)
    assert one_shot.model.encoder.background.nonzero().flatten().tolist() == [4, 5, 6]
    output = cli("evaluate", one_shot.path)[1]
    assert "one-shot task" in output
    assert "assignment 1" in output
    assert "recent partners" in output


def test_swapping_supports_is_a_control_and_relations_also_count_alike(tmp_path):
    facts = np.concatenate(
        [random_facts(0, 900, relations=9, steps=30), random_facts(1, relations=1, steps=30)]
    )
    settings = {"least_facts": 5, "most_facts": 200, "width": 4, "epochs": 1, "progress": False}
    test = tkgrl.fit(
        "ftag", dataset_of(facts, relations=9), task="one-shot", out=tmp_path, **settings
    ).metrics["test"]
    assert test["relations"] == 2
    assert test["swapped_support"]["queries"] == test["queries"]
    assert len({test["mrr"], test["mrr_by_relation"], test["swapped_support"]["mrr"]}) == 3


def test_recent_partners_come_before_busy_strangers():
    history = History.of(
        np.array([[0, 0, 1, 9], [2, 1, 0, 6], [2, 0, 0, 6], [3, 0, 4, 1], [3, 0, 5, 2]]), 7, 2
    )
    assert np.argsort(-recent_partners(history, np.array([[0, 0, 10]]))[0])[:4].tolist() == [1, 2, 0, 3]


def test_data_without_sparse_relations_is_refused(refused, tmp_path):
    message = refused("train", "--agent=ftag", "--task=one-shot", "--most-facts=100", "--out", tmp_path)
    assert "from 393 to 1,130" in message
    assert "--most-facts" in message


@pytest.mark.slow
def test_predict_takes_one_example_of_a_relation_that_it_does_not_know(one_shot, cli, refused):
    def forecast(*flags):
        return json.loads(cli("predict", one_shot.path, *flags, "--json")[1])

    example = ("--support", "Dunbay", "Birchbay", "2024-07-20")
    forward = forecast("--subject=Alderbay", "--relation=Toast", *example)
    assert forward["query"] == {
        "subject": "Alderbay",
        "relation": "Toast",
        "object": None,
        "time": "2024-07-21",
    }
    backward = forecast("--object=Alderbay", "--support", "Birchbay", "Dunbay", "2024-07-20")
    assert backward["answers"] == forward["answers"] != forecast("--object=Alderbay", *example)["answers"]
    assert "must precede" in refused("predict", one_shot.path, *QUERY, *example, "--time=2024-07-20")
    assert "either a subject" in refused("predict", one_shot.path, *example)
