"""A model's probabilities are fitted on validation, relation by relation. All data here is synthetic."""

import numpy as np
import pytest
from released.write_runs import SMALL, events, stopping_after

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.evaluation.tasks.base import validator_for
from tkgrl.evaluation.temperature import fit_temperatures

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


def low_ids_first(history, queries):
    return np.tile(-np.arange(12.0), (len(queries), 1))


def fitted(temperatures, facts_each):
    """The common temperature and its factors, for answers that are drawn under each relation's own."""
    rng, asked = np.random.default_rng(0), []
    for relation, temperature in enumerate(temperatures):
        weights = np.exp(-np.arange(12) / temperature)
        asked += [
            [0, relation, answer, 1] for answer in rng.choice(12, facts_each, p=weights / weights.sum())
        ]
    asked = np.array(asked)
    return fit_temperatures(low_ids_first, History.of(asked[:0], 12, 20), asked)


def test_each_relation_gets_the_temperature_that_drew_its_answers():
    common, factors = fitted([0.5, 2, 4], 2000)
    np.testing.assert_allclose(common * factors[:4], [0.5, 2, 4, common], rtol=0.05)


def test_few_facts_that_share_one_temperature_are_not_overfitted():
    np.testing.assert_allclose(fitted([2] * 40, 3)[1], 1, rtol=0.2)


@pytest.mark.parametrize("hits", [1, 4, 99])
def test_a_few_hits_without_a_miss_do_not_make_a_model_certain(hits):
    asked = np.tile([0, 0, 0, 1], (hits, 1))
    common, factors = fit_temperatures(
        lambda _, queries: np.tile([3.0, 1.0], (len(queries), 1)), History.of(asked[:0], 2, 1), asked
    )
    assert 1 / (1 + np.exp(-2 / (common * factors[0]))) == pytest.approx(hits / (hits + 1), abs=2e-3)


def test_many_hits_by_a_narrow_margin_make_it_sure_beside_wide_ones():
    """Recurrency scores so where a subject's own facts only break ties."""
    asked = np.array([[subject, 0, 0, 1] for subject in (0, 1)] * 100)

    def scorer(history, queries):
        return np.column_stack([np.where(queries[:, 0], 1, 1e-4), np.zeros(len(queries))])

    common, factors = fit_temperatures(scorer, History.of(asked[:0], 2, 1), asked)
    assert 1 / (1 + np.exp(-1e-4 / (common * factors[0]))) == pytest.approx(0.99, abs=0.01)


def planted_rule():
    """Whoever meets someone goes on to pay whom that one knows. The meetings themselves are random."""
    rng, rows = np.random.default_rng(0), []
    for step in range(0, 240, 3):
        for a, b, c in rng.choice([f"e{number}" for number in range(120)], (3, 3), replace=False).tolist():
            rows += [(a, "meets", b, step), (b, "knows", c, step + 1), (a, "pays", c, step + 2)]
    return tkgrl.load_dataset(rows)


@pytest.mark.slow
def test_cluster_is_sure_of_a_planted_rule_and_unsure_of_the_noise_beside_it(tmp_path):
    data = planted_rule()
    small = {
        "hops": 2,
        "width": 16,
        "beam": 8,
        "graphs": 2,
        "first_actions": 8,
        "max_actions": 8,
        "dropout": 0,
    }
    brief = {"epochs": 1, "batch_size": 24, "learning_rate": 0.02, "progress": False, "baselines": False}
    tkgrl.fit("cluster", data, out=tmp_path, **small, **brief)
    chances = np.exp(tkgrl.load_run(tmp_path).score(data.test[:, [0, 1, 3]]))
    said, right = chances.max(axis=1), chances.argmax(axis=1) == data.test[:, 2]
    by_rule = data.test[:, 1] == data.relations.names.index("pays")
    assert right[by_rule].mean() > 0.9
    assert said[by_rule].mean() == pytest.approx(right[by_rule].mean(), abs=0.1)
    assert said[~by_rule].mean() < 0.05


@pytest.mark.parametrize(
    ("agent", "settings"), [("cygnet", {}), ("lgh-hkf", {}), ("titer", {"algorithm": "reinforce"})]
)
def test_a_distribution_that_was_not_trained_freely_as_a_forecast_is_fitted_too(agent, settings, tmp_path):
    data, brief = tkgrl.load_dataset(events()), {"epochs": 1, "progress": False, "baselines": False}
    run = tkgrl.fit(agent, data, out=tmp_path, **SMALL[agent], **brief, **settings)
    queries, answers = data.valid[:, [0, 1, 3]], (np.arange(len(data.valid)), data.valid[:, 2])
    fitted = run.score(queries)[answers].mean()
    run.model.temperature.fill_(1)
    run.model.relation_temperatures.fill_(1)
    assert fitted > run.score(queries)[answers].mean()


def test_what_a_policy_brings_to_a_pair_has_its_temperatures(tmp_path):
    data, brief = tkgrl.load_dataset(events()), {"epochs": 0, "progress": False, "baselines": False}
    model = tkgrl.fit(
        "titer", data, out=tmp_path, algorithm="reinforce", jump=0, **SMALL["titer"], **brief
    ).model
    model.temperature.fill_(3)
    history, query = History.of(data.train, 8, 5), data.valid[:1, [0, 1, 3]]
    expected = np.exp(model.log_probabilities(history, query))
    np.testing.assert_allclose(model.reached(history, query), expected, atol=1e-6)


def test_a_new_relation_leaves_the_others_their_temperatures(tmp_path):
    run = tkgrl.fit("recurrency", planted_rule(), out=tmp_path, epochs=0, progress=False, baselines=False)
    before = run.model.relation_temperatures.tolist()
    after = run.with_events([("e1", "sues", "e2", 240)]).model.relation_temperatures.tolist()
    assert after == [*before[:3], 1, *before[3:], 1]


def test_an_unfinished_run_has_the_probabilities_that_its_weights_would_end_with(tmp_path):
    data, brief = tkgrl.load_dataset(events()), {"epochs": 1, "progress": False, "baselines": False}
    with stopping_after(1), pytest.raises(KeyboardInterrupt):
        tkgrl.fit("cygnet", data, out=tmp_path, **SMALL["cygnet"], **brief)
    queries = data.test[:, [0, 1, 3]]
    early = tkgrl.load_run(tmp_path).score(queries)
    finished = tkgrl.fit(out=tmp_path, resume=True, progress=False)
    assert finished.model.temperature != 1
    np.testing.assert_allclose(early, finished.score(queries), atol=1e-6)


def test_interpolation_has_the_temperature_of_each_relation(tmp_path):
    brief = {"task": "interpolation", "epochs": 1, "progress": False}
    run = tkgrl.fit("targcn", tkgrl.load_dataset(events()), out=tmp_path, **SMALL["targcn"], **brief)
    run.model.relation_temperatures[0] = 1e12  # So all eight entities are as likely.
    _, ranks = validator_for(run.dataset, run.task, run.config).measure_in_detail(run.model)
    assert np.array_equal(np.isclose(ranks.probability, 1 / 8, atol=1e-6), ranks.asked[:, 1] == 0)
    assert [answer.probability for answer in run.predict("Ash", run.dataset.relations[0], top=2).answers] == (
        pytest.approx([1 / 8] * 2)
    )
