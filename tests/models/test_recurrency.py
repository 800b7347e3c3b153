import numpy as np
import pytest
from support.graphs import dataset_of, edges_of, names, random_facts

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.models.recurrency import Recurrency, RecurrencyConfig


def scores_of(facts, query, **settings):
    model = Recurrency(RecurrencyConfig(**settings), names())
    return model.score(History.of(np.array(facts), 12, 3).until(query[2]), np.array([query]))[0]


def test_a_hand_worked_score():
    facts = [[0, 0, 1, 0], [0, 0, 1, 2], [0, 0, 2, 1], [5, 0, 3, 2]]
    scores = np.exp(scores_of(facts, [0, 0, 3], decay=1, strict_share=0.5))
    # Steps 0, 1 and 2 weigh 1, 2 and 4 sevenths; of the relation's four facts, two have the object 1.
    np.testing.assert_allclose(scores[:4], [0, (5 / 7 + 1 / 2) / 2, (2 / 7 + 1 / 4) / 2, 1 / 8])


@pytest.mark.parametrize(("decay", "share"), [(0, 1), (0.02, 0.9), (1.0001, 0.99999), (0.5, 0)])
def test_scores_match_the_formula(decay, share):
    facts = random_facts(0)
    edges = [edge for edge in edges_of(facts) if edge[1] == 4 and edge[3] < 15]
    strict = [
        sum(2 ** (decay * (t - 15)) for s, _, o, t in set(edges) if (s, o) == (2, e)) for e in range(12)
    ]
    relaxed = [sum(edge[2] == entity for edge in edges) / len(edges) for entity in range(12)]
    expected = share * np.array(strict) / sum(2 ** (decay * (k - 15)) for k in range(15)) + (
        1 - share
    ) * np.array(relaxed)
    np.testing.assert_allclose(
        np.exp(scores_of(facts, [2, 4, 15], decay=decay, strict_share=share)), expected
    )


def test_very_old_facts_stay_ordered():
    scores = scores_of([[0, 0, 1, 0], [0, 0, 2, 1]], [0, 0, 50_000], strict_share=1)
    assert scores[2] > scores[1] > scores[3]


def test_each_relation_gets_the_decay_that_validates_best(tmp_path):
    # Both relations go to 1 for ten steps and once to 2. Then relation 0 goes back, and relation 1 keeps on.
    facts = [[0, relation, 1 if step < 10 else 2, step] for relation in (0, 1) for step in range(11)]
    data = dataset_of([*facts, [0, 0, 1, 14], [0, 1, 2, 14], [0, 0, 1, 17]])
    model = tkgrl.fit("recurrency", data, out=tmp_path, progress=False).model
    assert model.decays[:3].tolist() == [0, 1.0001, 1.0001]  # The third is never asked.


@pytest.mark.slow
@pytest.mark.thorough
def test_it_comes_near_its_published_accuracy_on_yago_even_untuned(real, tmp_path):
    run = tkgrl.fit("recurrency", real("yago"), out=tmp_path, epochs=0, progress=False)
    assert run.metrics["test"]["mrr"] == pytest.approx(0.909, abs=0.005)
