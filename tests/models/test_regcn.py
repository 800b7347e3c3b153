"""RE-GCN against its equations, written out entity by entity, and its forecasts of relations."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.graphs import edges_of, names, random_facts, unit
from torch.nn.functional import leaky_relu

from tkgrl.data.graph.history import History
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.models.evolving import EvolvingConfig
from tkgrl.models.regcn import REGCN

FACTS = random_facts(0, count=24, steps=12) * [1, 1, 1, 3]  # Two of every three steps are empty.
HISTORY = History.of(FACTS, 12, 3)
NAMES = [f"{role} ({land})" if role else land for land in "ABC" for role in ("", "Police", "Army", "A")]


def build(**settings):
    torch.manual_seed(0)
    config = EvolvingConfig(**{"width": 6, "channels": 3, "dropout": 0, "angle": 40} | settings)
    return REGCN(config, replace(names(), entities=Vocabulary("entity", NAMES))).eval()


def start_states(model):
    if model.static is None:
        return unit(model.entities)
    links = [[(name[:-4], 0), (name[-2], 1)] if "(" in name else [(name, 2)] for name in NAMES]
    words = list(dict.fromkeys(word for own in links for word, _ in own))
    matrices = [
        torch.cat([torch.cat([entries.diag() for entries in row], dim=1) for row in blocks])
        for blocks in model.static.blocks
    ]
    heard = [
        sum(model.static.words[words.index(w)] @ matrices[kind] for w, kind in own) / len(own)
        for own in links
    ]
    return unit(leaky_relu(torch.stack(heard), 11 / 48))


def evolved(model, before):
    """The decoders' entity states, the relation states and the static loss."""
    step, start = model.evolution, start_states(model)
    states, relations, straying = start, step.relations, 0
    for number, time in enumerate(sorted({t for t in FACTS[:, 3] if t < before})[-3:], 1):
        edges = [edge[:3] for edge in edges_of(FACTS) if edge[3] == time]
        ends = [sorted({s for s, r, _ in edges if r % 3 == relation % 3}) for relation in range(6)]
        pooled = torch.stack([states[rows].mean(0) if rows else torch.zeros(6) for rows in ends])
        relations = unit(step.relation_cell(torch.cat([step.relations, pooled], 1), relations))
        x = states
        for w1, w2, w3 in zip(step.from_edges, step.active_loops, step.idle_loops, strict=True):
            heard = [[x[s] + relations[r] for s, r, o in edges if o == entity] for entity in range(12)]
            rows = [
                sum(h) / len(h) @ w1 + own @ w2 if h else own @ w3 for h, own in zip(heard, x, strict=True)
            ]
            x = leaky_relu(torch.stack(rows), 11 / 48)
        gate = torch.sigmoid(states @ step.gate + step.gate_bias)
        states = gate * unit(x) + (1 - gate) * states
        straying += (np.cos(np.radians(min(40 * number, 90))) - (start * unit(states)).sum(1)).relu().sum()
    return unit(states).tanh(), relations, straying * (model.static is not None)


@pytest.mark.parametrize("static_graph", [True, False])
@pytest.mark.parametrize("before", [0, 5, 30])
def test_scores_and_loss_are_those_of_the_equations(static_graph, before):
    model, history = build(static_graph=static_graph, idle_entities=0), HISTORY.until(before)
    assert hasattr(model, "entities") != static_graph
    entities, relations, straying = evolved(model, before)
    facts = np.array([[0, 1, 5, before], [7, 2, 5, before], [7, 2, 3, before]])
    s, r, o, t = torch.tensor(edges_of(facts)).T
    for_entities = model.entity_decoder(entities[s], relations[r]) @ entities.T
    for_relations = model.relation_decoder(entities[s], entities[o]) @ relations.T
    for ours, expected in (
        (model.checked_score(history, np.stack([s, r, t], 1)), for_entities),
        (model.checked_relation_score(history, np.stack([s, o, t], 1)), for_relations),
    ):
        np.testing.assert_allclose(ours, expected.detach(), atol=1e-5)
    loss = torch.nn.functional.cross_entropy
    expected = 0.7 * loss(for_entities, o) + 0.3 * loss(for_relations, r) + 0.5 * straying
    torch.testing.assert_close(model.update(history, facts, np.random.default_rng(0)).loss, expected)


def test_sampling_idle_entities_keeps_the_mean_of_the_static_loss():
    facts, rng = np.array([[0, 1, 5, 30]]), np.random.default_rng(0)
    whole, sampled = (build(window=1, angle=5, idle_entities=count) for count in (0, 2))
    losses = [sampled.update(HISTORY.until(30), facts, rng).figures["static_loss"] for _ in range(100)]
    exact = whole.update(HISTORY.until(30), facts, rng).figures["static_loss"]
    assert np.std(losses) > 0
    assert np.mean(losses) == pytest.approx(exact, rel=0.03)


def test_cached_states_never_outlive_the_weights():
    model, other, query = build(), build(), np.array([[0, 0, 40]])
    other.evolution.gate_bias.data += 1
    before, expected = (each.checked_score(HISTORY, query) for each in (model, other))
    model.load_state_dict(other.state_dict())
    assert np.array_equal(model.checked_score(HISTORY, query), expected)
    assert not np.allclose(before, expected)
    model.train().evolution.gate_bias.data -= 1
    np.testing.assert_allclose(model.eval().checked_score(HISTORY, query), before, atol=1e-6)


@pytest.mark.slow
def test_relations_are_ranked_as_a_slow_oracle_ranks_them(trained, cli):
    run = trained("regcn")
    data, reciprocals = run.dataset, []
    history, asked = History.of(data.facts, 120, 9), edges_of(data.test, 9)
    for s, r, o, t in asked:
        scores = run.model.checked_relation_score(history.until(t), np.array([[s, o, t]]))[0]
        rivals = np.array([scores[other] for other in range(18) if (s, other, o, t) not in asked])
        reciprocals.append(1 / (1 + (rivals > scores[r]).sum() + (rivals == scores[r]).sum() / 2))
    result = json.loads(cli("evaluate", run.path, "--task", "relation", "--json")[1])
    assert result["test"]["mrr"] == pytest.approx(np.mean(reciprocals), abs=1e-3)
    assert result["test"]["mrr"] > 0.3  # Chance is 0.19.
    assert "all relations" in cli("evaluate", run.path, "--task", "relation")[1]


@pytest.mark.slow
def test_predict_forecasts_the_relation_between_two_entities(trained, cli, refused):
    pair = ["--subject", "Alderbay", "--object", "Birchbay"]
    forecast = json.loads(cli("predict", trained("regcn").path, *pair, "--json")[1])
    assert forecast["query"] == {
        "subject": "Alderbay",
        "relation": None,
        "object": "Birchbay",
        "time": "2024-07-19",
    }
    assert sorted(answer["relation"] for answer in forecast["answers"]) == sorted(
        trained("regcn").dataset.relations.names
    )
    assert sum(answer["probability"] for answer in forecast["answers"]) == pytest.approx(1)
    assert "Alderbay --[?]--> Birchbay" in cli("predict", trained("regcn").path, *pair)[1]
    assert "does not forecast relations" in refused("predict", trained("cygnet").path, *pair)
    assert "does not forecast relations" in refused("evaluate", trained("cygnet").path, "--task", "relation")
    assert "gives no evidence" in refused("explain", trained("regcn").path, *pair[:2], "--relation", "Pay")
