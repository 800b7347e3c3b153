"""CyGNet against its equations, written out for one query at a time."""

import numpy as np
import pytest
import torch
from support.graphs import edges_of, names, random_facts

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.interfaces.training import Context
from tkgrl.models.cygnet import CyGNet, CyGNetConfig

FACTS = random_facts(0, count=120)
HISTORY = History.of(FACTS, 12, 3)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return CyGNet(CyGNetConfig(width=8, copy_share=0.7), names())


def modes(model, subject, relation, step):
    side = model.for_objects if relation < 3 else model.for_subjects
    query = torch.cat(
        [side.entities[subject], side.relations[relation % 3], (step + 1) * side.tick[0].detach()]
    )
    copy, generate = (
        torch.cat(tuple(layer)[:3], dim=1) @ query + layer[3] for layer in (side.copy, side.generate)
    )
    mask = torch.full((12,), -100.0)
    mask[[o for s, r, o, t in edges_of(FACTS) if (s, r) == (subject, relation) and t < step]] = 0
    return (copy.tanh() + mask).softmax(0), generate.softmax(0)


def mixture(model, *query):
    copied, generated = modes(model, *query)
    return 0.7 * copied + 0.3 * generated


@pytest.mark.parametrize("step", [0, 4, 25])
def test_scores_are_the_papers_mixture_with_or_without_a_vocabulary(model, step):
    queries = np.array([[s, r, step] for s in range(12) for r in range(6)])
    expected = torch.stack([mixture(model, *query) for query in queries]).log().detach()
    np.testing.assert_allclose(model.checked_score(HISTORY.until(step), queries), expected, atol=1e-4)


def test_each_update_has_the_loss_and_gradient_of_one_step_and_direction(model):
    [phase] = model.phases(Context(HISTORY.facts(), HISTORY, None, None))
    batches = [
        [edge for edge in edges_of(FACTS) if edge[3] == step and (edge[1] >= 3) == backwards]
        for step in np.unique(FACTS[:, 3])
        for backwards in (False, True)
    ]
    for update, batch in zip(phase.run_epoch(0, None), batches, strict=True):
        side = model.for_objects if batch[0][1] < 3 else model.for_subjects
        expected = -torch.stack([mixture(model, s, r, t)[o] for s, r, o, t in batch]).log().mean()
        expected = expected + 0.01 * sum(
            table.square().mean() for table in (side.entities, side.relations, side.tick)
        )
        torch.testing.assert_close(update.loss, expected)
        ours, theirs = (
            torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
            for loss in (update.loss, expected)
        )
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-3)


def test_the_evidence_splits_copying_from_generating(model):
    for query in ([0, 0, 25], [3, 4, 25], [0, 0, 0]):
        copied, generated = modes(model, *query)
        for answer, support in enumerate(
            model.support(HISTORY.until(query[2]), np.array(query), np.arange(12), 3)
        ):
            generating, *copying = support.paths
            assert generating.weight == pytest.approx(0.3 * generated[answer].item(), rel=1e-4)
            assert sum(path.weight for path in copying) == pytest.approx(
                0.7 * copied[answer].item(), rel=1e-4
            )
            repeats = {e for e in edges_of(FACTS) if e[:3] == (*query[:2], answer) and e[3] < query[2]}
            shown = [edge for path in copying for edge in path.hops[0].edges]
            assert shown == sorted(repeats, reverse=True)[:3]


def test_copy_probabilities_differ_by_at_most_e_squared(model):
    for table in model.parameters():
        table.data *= 50
    history = History.of(np.array([[0, 0, entity, 0] for entity in range(12)]), 12, 3)
    copied = [
        support.paths[1].weight for support in model.support(history, np.array([0, 0, 1]), np.arange(12), 3)
    ]
    assert max(copied) / min(copied) == pytest.approx(np.e**2, rel=1e-3)


def test_the_share_and_the_calendar_are_saved_with_the_run(tmp_path):
    run = tkgrl.fit("cygnet", out=tmp_path, epochs=0, copy_share=0.25, width=4)
    reopened = tkgrl.load_run(tmp_path)
    assert reopened.config.copy_share == 0.25
    assert reopened.predict("Alderbay", "Pay", time="2024-05-01") == run.predict(
        "Alderbay", "Pay", time="2024-05-01"
    )
