"""On real data, nothing from a query's own day or later, from ids or from other queries moves a forecast."""

from dataclasses import replace

import numpy as np
import pytest

import tkgrl
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.vocabulary import Vocabulary


@pytest.mark.slow
@pytest.mark.parametrize("name", ["icews14", pytest.param("yago", marks=pytest.mark.thorough)])
def test_no_probability_moves(name, real, tmp_path):
    data, rng = real(name), np.random.default_rng(0)
    brief = replace(data, valid=data.valid[::40], test=data.test[::40])
    run = tkgrl.fit("pathsum", brief, out=tmp_path, epochs=1, epoch_queries=4000, review_queries=4000)
    run.model.review.trained.fill_(True)  # So little training may not have been kept.
    day = int(np.median(data.test[:, 3]))
    queries = rng.permutation(with_inverses(data.test[data.test[:, 3] == day], data.num_relations))
    queries = queries[:100, [0, 1, 3]]
    expected = run.score(queries, history=data.facts)
    assert (np.ptp(expected, axis=1) > 3).all()

    new_id = rng.permutation(data.num_entities)
    past = rng.permutation(data.facts[data.facts[:, 3] < day])
    past[:, [0, 2]], queries[:, 0] = new_id[past[:, [0, 2]]], new_id[queries[:, 0]]
    entities = Vocabulary("entity", [data.entities[old] for old in np.argsort(new_id)])
    shuffled = type(run.model)(run.config, replace(run.model.names, entities=entities)).eval()
    shuffled.load_state_dict(run.model.state_dict())
    history = History.of(past, data.num_entities, data.num_relations).until(day)
    alone = np.concatenate([shuffled.log_probabilities(history, query[None]) for query in queries])
    np.testing.assert_allclose(np.exp(alone[:, new_id]), np.exp(expected), rtol=1e-4, atol=1e-6)
