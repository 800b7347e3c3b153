"""TARGCN against its equations, edge by edge, and its sampler."""

from collections import Counter

import numpy as np
import pytest
import torch
from support.graphs import edges_of, names, random_facts, shaken

from tkgrl.data.graph.history import History, Surroundings
from tkgrl.models.targcn import TARGCN, TARGCNConfig

FACTS = np.unique(random_facts(3, count=60, entities=11), axis=0)
KNOWN, HISTORY = Surroundings.of(FACTS, 12, 3), History.of(FACTS, 12, 3)


def build(**settings):
    torch.manual_seed(0)
    base = {"width": 5, "time_scale": 2, "dropout": 0, "idle_entities": 0}
    return shaken(TARGCN(TARGCNConfig(**base | settings), names())).eval()


def oracle(model, edges, subject, relation, step):
    def timed(entity, gap):
        code = torch.cos(model.time_code.frequency * 2 * gap + model.time_code.phase)
        return model.in_time(torch.cat([model.entities[entity], code]))

    inward = [(s, r, t - step) for s, r, o, t in edges if o == subject]
    heard = [model.aggregate(torch.cat([timed(s, gap), model.relations[r]])) for s, r, gap in inward]
    weights = torch.tensor([(1.0 + abs(gap)) ** -model.config.nearness for *_, gap in inward])
    if model.affinity and inward:
        offered = torch.stack(
            [model.affinity.offered[2 * ((r + 3) % 6) + (gap == 0)] for _, r, gap in inward]
        )
        weights = weights * (offered @ model.affinity.asked[relation]).exp()
    state = (weights @ torch.stack(heard) / weights.sum() if heard else timed(subject, 0)).tanh()
    return (
        torch.stack([state * model.relations[relation] @ timed(o, 0) for o in range(12)])
        .log_softmax(0)
        .detach()
    )


@pytest.mark.parametrize(("nearness", "affinity_width"), [(0, 0), (1.5, 3)])
def test_it_interpolates_from_all_dates_and_forecasts_from_the_past_alone(nearness, affinity_width):
    model = build(nearness=nearness, affinity_width=affinity_width)
    queries, edges = np.array([[s, s % 6, 9] for s in range(12)]), edges_of(FACTS)
    for scores, visible in (
        (model.score_between(KNOWN, queries), edges),
        (model.score(HISTORY, queries), [edge for edge in edges if edge[3] < 9]),
    ):
        expected = torch.stack([oracle(model, visible, *query) for query in queries.tolist()])
        np.testing.assert_allclose(torch.tensor(scores).log_softmax(1), expected, atol=1e-4)


@pytest.mark.parametrize("hide", [True, False])
def test_a_training_fact_is_hidden_from_its_own_query(hide):
    model, asked, losses = build(hide_own_edge=hide), edges_of(FACTS[::9]), []
    for s, r, o, t in asked:
        visible = [edge for edge in edges_of(FACTS) if not hide or edge != (o, (r + 3) % 6, s, t)]
        losses.append(-oracle(model, visible, s, r, t)[o])
    loss = model.update(KNOWN, np.array(asked), np.random.default_rng(0)).loss
    assert loss.item() == pytest.approx(np.mean(losses), abs=1e-4)
    loss.backward()
    assert all(weights.grad.any() for weights in model.parameters())


def test_training_as_a_forecaster_reads_only_each_query_s_own_past():
    model, asked = build(hide_own_edge=False), edges_of(FACTS[::9])
    losses = [-oracle(model, [e for e in edges_of(FACTS) if e[3] < t], s, r, t)[o] for s, r, o, t in asked]
    loss = model.update(HISTORY, np.array(asked), np.random.default_rng(0)).loss
    assert loss.item() == pytest.approx(np.mean(losses), abs=1e-4)


def test_edges_are_drawn_by_their_gap_without_replacement_and_evaluation_takes_the_nearest():
    known, gaps = Surroundings.of(np.array([[0, 0, 1, 6], [0, 0, 2, 9], [0, 0, 3, 12]]), 12, 3), [4, 1, 2]
    model, queries = build(neighbours=2), np.tile([0, 0, 10], (4000, 1))
    drawn = model.neighbours(known, queries, np.random.default_rng(0)).entity.reshape(-1, 2)
    p = np.exp(-np.array(gaps) / 2)
    p /= p.sum()
    for (a, b), count in Counter(map(tuple, np.sort(drawn) - 1)).items():
        assert a != b
        assert count / 4000 == pytest.approx(p[a] * p[b] * (1 / (1 - p[a]) + 1 / (1 - p[b])), abs=0.025)
    assert model.neighbours(known, queries[:2]).entity.tolist() == [2, 3, 2, 3]
