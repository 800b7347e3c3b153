"""HIP against its equations, written out edge by edge, and against the leaks of its authors' code."""

import math

import numpy as np
import pytest
import torch
from support.graphs import edges_of, names, random_facts, shaken
from torch.nn.functional import cross_entropy, logsigmoid

from tkgrl.data.graph.history import History
from tkgrl.models.hip.config import HIPConfig
from tkgrl.models.hip.encoder import WeightedNorm
from tkgrl.models.hip.model import HIP

FACTS = np.unique(
    np.concatenate([random_facts(2, count=50, entities=10, steps=8), [[0, 1, 5, t] for t in range(6)]]),
    axis=0,
)
HISTORY = History.of(FACTS, 12, 3)
NO_DROPOUT = {"message_dropout": 0, "state_dropout": 0, "repetition_dropout": 0}


def build(**settings):
    torch.manual_seed(0)
    base = {"width": 6, "channels": 2, "window": 3, "count_cap": 4, "idle_entities": 0, **NO_DROPOUT}
    return shaken(HIP(HIPConfig(**base | settings), names())).eval()


def structural(model, facts):
    edges, x, relations = edges_of(facts), model.structure.entities, model.structure.relations
    degree = [sum(o == entity for _, _, o, _ in edges) for entity in range(12)]
    for layer in model.structure.layers:
        heard = torch.zeros(12, 6)
        for u, r, v, _ in edges:
            c = [(x[u] * relations[r]) @ part for part in layer.of_message.chunk(2, dim=1)]
            h = [x[v] @ part for part in layer.of_target.chunk(2, dim=1)]
            a = torch.stack([torch.cat(pair) @ layer.attention.flatten() for pair in zip(c, h, strict=True)])
            a = a.relu().softmax(0)
            message = torch.cat([a[k] * c[k] @ layer.by_direction[r // 3, k] for k in range(2)])
            heard[v] += message / (degree[u] * degree[v])
        total, norm = heard / 3 + (x * layer.loop_relation) @ layer.of_loop / 3, layer.norm
        x = ((total - norm.mean) / (norm.variance + 1e-5).sqrt() * norm.gain + norm.bias).tanh()
        relations = relations @ layer.of_relation
    return x, relations


def oracle(model, facts, asked):
    """log I_s and log I_h over entities, and the logits of I_t, for the edges `asked` after `facts`."""
    steps = sorted(set(facts[:, 3]))[-3:] or [0]
    states, relations = zip(*(structural(model, facts[facts[:, 3] == t]) for t in steps), strict=True)
    trails, relations, part = torch.stack(states, 1), relations[0], model.temporal
    attention = (trails @ part.query) @ (trails @ part.key).mT / 6**0.5
    attention = attention + torch.full_like(attention, -torch.inf).triu(1)
    z, rows, history = (attention.softmax(2) @ trails @ part.value)[:, -1], [], History.of(facts, 12, 3)
    for s, r, o, _ in asked:
        links, pair = history.past_links(np.array([s]), np.array([o])), torch.zeros(6)
        for relation in links.relation[:3][::-1]:
            pair = part.pair_cell(relations[relation], pair)
        ages = [
            [steps[-1] + 1 - edge[3] for edge in edges_of(facts) if edge[:3] == (s, r, e)] for e in range(12)
        ]
        own, counts = model.repetition, [min(len(each), 4) for each in ages]
        if model.config.repeats == "recent":
            intercept, slope = own.repeat_bonus.tolist()
            counts = [
                intercept + slope * math.log(sum(1 / age for age in each)) if each else 0 for each in ages
            ]
        repetitive = own.output(torch.cat([own.entities[s], own.relations[r]])) + torch.tensor(counts)
        distmult = logsigmoid(states[-1] @ (states[-1][s] * relations[r]))
        rows.append((distmult, repetitive.log_softmax(0), part.output(torch.cat([z[s], pair, z[o]]))))
    return [torch.stack(column).detach() for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(("combine", "repeats"), [("product", "recent"), ("sum", "count")])
@pytest.mark.parametrize("before", [0, 2, 7])
def test_scores_are_those_of_the_equations(combine, repeats, before):
    model, history = build(combine=combine, repeats=repeats), HISTORY.until(before)
    asked = np.array(edges_of([[0, 1, 5, before], [7, 2, 5, before], [11, 2, 3, before]]))
    structure, repetition, temporal = oracle(model, FACTS[FACTS[:, 3] < before], asked.tolist())
    expected = structure + repetition if combine == "product" else (structure.exp() + repetition.exp()).log()
    np.testing.assert_allclose(model.checked_score(history, asked[:, [0, 1, 3]]), expected, atol=1e-4)
    np.testing.assert_allclose(
        model.checked_relation_score(history, asked[:, [0, 2, 3]]), temporal, atol=1e-4
    )


def test_the_loss_reads_nothing_of_the_snapshot_that_it_forecasts():
    """Not its graph, nor its counts, nor which of its pairs occur."""
    model, facts = build(negatives=1000), FACTS[FACTS[:, 3] == 5]
    asked = torch.tensor(edges_of(facts))
    structure, repetition, temporal = oracle(model, FACTS[FACTS[:, 3] < 5], asked.tolist())
    update = model.update(HISTORY.until(5), facts, np.random.default_rng(0))
    assert update.figures["repetitive_loss"] == pytest.approx(cross_entropy(repetition, asked[:, 2]).item())
    assert update.figures["temporal_loss"] == pytest.approx(cross_entropy(temporal, asked[:, 1]).item())
    assert update.figures["structural_loss"] == pytest.approx(
        -(-structure.expm1()).log().mean().item(), rel=0.02
    )
    tables = model.repetition.entities, model.repetition.relations
    penalty = 0.01 * sum(table.square().mean().item() for table in tables)
    assert update.loss.item() == pytest.approx(sum(update.figures.values()) + penalty)


def test_every_part_is_trained():
    model = build().train()
    model.update(HISTORY.until(5), FACTS[FACTS[:, 3] == 5], np.random.default_rng(0)).loss.backward()
    for name, weights in model.named_parameters():
        assert weights.grad.any(), name


def test_a_row_that_stands_for_several_is_normalised_as_they_would_be():
    rows, copies = torch.randn(4, 3), torch.tensor([1, 1, 3, 5])
    expected = torch.nn.BatchNorm1d(3)(rows.repeat_interleave(copies, dim=0))[copies.cumsum(0) - 1]
    torch.testing.assert_close(WeightedNorm(3)(rows, copies / 10), expected)


def test_the_rollout_keeps_the_best_facts_of_recent_pairs_and_builds_on_them():
    model, facts = build(rollout_facts=4), FACTS
    for step in (8, 9, 10):
        window = facts[facts[:, 3] >= step - 3]
        pairs = sorted({(s, 0, o, step) for s, _, o, _ in edges_of(window)})
        likeliest = oracle(model, facts, pairs)[2].argmax(1).tolist()
        asked = [(s, r, o, step) for (s, _, o, _), r in zip(pairs, likeliest, strict=True)]
        scores = sum(oracle(model, facts, asked)[:2])
        ranked = [
            edge for _, edge in sorted((-scores[i, edge[2]].item(), edge) for i, edge in enumerate(asked))
        ]
        stated = dict.fromkeys((s, r, o, t) if r < 3 else (o, r - 3, s, t) for s, r, o, t in ranked)
        facts = np.concatenate([facts, list(stated)[:4]])
    with torch.no_grad():
        assert sorted(model.rolled_out(HISTORY, 11).facts().tolist()) == sorted(facts.tolist())
    query = np.array([[0, 1, 11]])
    expected = sum(oracle(model, facts, [(0, 1, 0, 11)])[:2])
    np.testing.assert_allclose(model.checked_score(HISTORY, query), expected, atol=1e-4)
    assert not np.allclose(build(rollout_steps=0).checked_score(HISTORY, query), expected, atol=0.01)


def test_queries_neither_steer_the_rollout_nor_change_the_history():
    near, far, asked_before = np.array([[0, 1, 10]]), np.array([[3, 2, 14], [9, 4, 14]]), build()
    asked_before.checked_score(HISTORY, far)
    assert np.array_equal(asked_before.checked_score(HISTORY, near), build().checked_score(HISTORY, near))
    assert len(HISTORY.facts()) == len(FACTS)


@pytest.mark.parametrize(
    ("stride", "step", "generated"),
    [(1, 8, 0), (1, 10, 2), (1, 10**7, 5), (3, 24, 0), (3, 26, 0), (3, 30, 2)],
)
@torch.no_grad()
def test_only_missing_snapshots_are_generated_up_to_a_limit(stride, step, generated):
    history = History.of(FACTS * [1, 1, 1, stride], 12, 3).until(step)
    snapshots = build(rollout_steps=5).rolled_out(history, step).snapshots(100)
    usual = round(np.mean([len(facts) for facts in snapshots[5:8]]))
    assert [len(facts) for facts in snapshots[8:]] == [usual] * generated
