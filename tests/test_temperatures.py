"""A model's probabilities are fitted on validation, relation by relation. All data here is synthetic."""

import numpy as np
import pytest
from released.write_runs import SMALL, events

import tkgrl
from tkgrl.evaluation.temperature import fit_relation_temperatures
from tkgrl.graph.history import History

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


def low_ids_first(history, queries):
    return np.tile(-np.arange(12.0), (len(queries), 1))


def fitted_factors(temperatures, facts_each):
    """For answers that are drawn under each relation's temperature, where the common one is 2."""
    rng, asked = np.random.default_rng(0), []
    for relation, temperature in enumerate(temperatures):
        weights = np.exp(-np.arange(12) / temperature)
        asked += [
            [0, relation, answer, 1] for answer in rng.choice(12, facts_each, p=weights / weights.sum())
        ]
    asked = np.array(asked)
    return fit_relation_temperatures(low_ids_first, History.of(asked[:0], 12, 20), asked, 2.0)


def test_each_relation_gets_the_temperature_that_drew_its_answers():
    np.testing.assert_allclose(fitted_factors([0.5, 2, 4], 2000)[:4], [0.25, 1, 2, 1], rtol=0.05)


def test_few_facts_that_share_one_temperature_are_not_overfitted():
    np.testing.assert_allclose(fitted_factors([2] * 40, 3), 1, rtol=0.2)


def planted_rule():
    """Whoever meets someone goes on to pay whom that one knows. The meetings themselves are random."""
    rng, rows = np.random.default_rng(0), []
    for step in range(0, 240, 3):
        for a, b, c in rng.choice([f"e{number}" for number in range(120)], (3, 3), replace=False).tolist():
            rows += [(a, "meets", b, step), (b, "knows", c, step + 1), (a, "pays", c, step + 2)]
    return tkgrl.load_dataset(rows)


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


def test_a_new_relation_leaves_the_others_their_temperatures(tmp_path):
    run = tkgrl.fit("recurrency", planted_rule(), out=tmp_path, epochs=0, progress=False, baselines=False)
    before = run.model.relation_temperatures.tolist()
    after = run.with_events([("e1", "sues", "e2", 240)]).model.relation_temperatures.tolist()
    assert after == [*before[:3], 1, *before[3:], 1]
