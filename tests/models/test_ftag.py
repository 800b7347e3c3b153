"""FTAG against its equations, token by token, and its episodes."""

import numpy as np
import pytest
import torch
from support.graphs import edges_of, names, random_facts, shaken

from tkgrl._kernels.model_scores import add_hidden_scores, plain_add_hidden_scores
from tkgrl.data.graph.history import History
from tkgrl.models.ftag import FTAG, Batch, FTAGConfig, OneShotBatches, SnapshotBatches

FACTS = np.unique(random_facts(5, count=60, entities=10, steps=10), axis=0) * [1, 1, 1, 2]
HISTORY = History.of(FACTS, 12, 3)


def config(**settings):
    return FTAGConfig(
        **{"width": 4, "window": 3, "heads": 2, "feed_forward": 5, "copying_start": False} | settings
    )


def build(**settings):
    torch.manual_seed(0)
    model = shaken(FTAG(config(**settings), names()), 0.1).eval()
    model.encoder.background[2] = False
    return model


def pair(model, subject, object_, step):
    """M of the pair, through torch's own Transformer layer."""
    net, layer = model.encoder, torch.nn.TransformerEncoderLayer(8, 2, 5, dropout=0, batch_first=True)
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = net.attend.weight, net.attend.bias
    layer.self_attn.out_proj, layer.norm1, layer.norm2 = net.attended, net.first_norm, net.second_norm
    layer.linear1, _, layer.linear2 = net.feed_forward
    parts, days = [], [None] * 3 + sorted({t for t in FACTS[:, 3] if t < step})
    for entity in (subject, object_):
        tokens = []
        for day in days[-3:]:
            near = [(r, o) for s, r, o, t in edges_of(FACTS) if (s, t) == (entity, day) and r % 3 != 2]
            heard = [net.aggregate(torch.cat([net.relations[r], net.entities[o]])) for r, o in near]
            tokens.append(
                torch.cat(
                    [(sum(heard) / len(heard)).relu() if heard else torch.zeros(4), net.entities[entity]]
                )
            )
        parts += [
            (net.readout(layer((torch.stack(tokens) + net.positions)[None]).flatten()) / 3).tanh(),
            net.entities[entity],
        ]
    x, own = torch.cat(parts), model.similarity
    first = torch.cat([own.of_subject.weight, own.of_object.weight], dim=1)
    return (x + own.output((first @ x + own.of_subject.bias).relu())).detach()


def oracle(model, subject, step, support):
    return torch.stack([pair(model, subject, o, step) for o in range(12)]) @ pair(model, *support)


@pytest.mark.parametrize(("step", "support"), [(3, (4, 7, 0)), (14, (1, 11, 9)), (500, (4, 7, 18))])
def test_scores_are_those_of_the_equations(step, support):
    """Each pair is read at its own date, from background facts before it, and no history gives no NaN."""
    model = build()
    scores = model.checked_extra(
        "score_like",
        HISTORY.until(step),
        np.array([[0, step], [11, step]]),
        np.array([support] * 2),
    )
    for ours, subject in zip(scores, (0, 11), strict=True):
        np.testing.assert_allclose(
            torch.tensor(ours).log_softmax(0), oracle(model, subject, step, support).log_softmax(0), atol=1e-4
        )


def test_as_a_forecaster_its_support_is_the_relation_s_latest_fact():
    facts = np.concatenate([FACTS[FACTS[:, 1] < 2], [[3, 1, 8, 20], [4, 1, 5, 21]]])
    model, history = build(), History.of(facts, 12, 3).until(21)
    scores = model.checked_score(history, np.array([[0, 1, 21], [0, 4, 21], [0, 2, 21]]))
    expected = model.checked_extra(
        "score_like", history, np.array([[0, 21]] * 2), np.array([[3, 8, 20], [8, 3, 20]])
    )
    np.testing.assert_allclose(scores[:2], expected, atol=1e-5)
    assert not np.allclose(scores[0], scores[1], atol=0.01)
    assert not scores[2].any()


@pytest.mark.parametrize("loss", ["margin", "softmax"])
def test_the_loss_never_takes_a_true_fact_for_a_false_one(loss):
    model, true = build(loss=loss, margin=0.5, negatives=1000), np.array([[0, 1, 5, 14], [0, 1, 6, 14]])
    scores, chances = (
        oracle(model, 0, 14, (4, 7, 8)),
        np.arange(1, 13) / 78 if loss == "softmax" else np.full(12, 1 / 12),
    )
    leads = (scores - scores[5])[[o for o in range(12) if o not in (5, 6)]]
    expected = (0.5 + leads).relu().mean() if loss == "margin" else leads.exp().sum().log1p()
    batch = Batch(true[:1].repeat(4, axis=0), np.array([[4, 7, 8]] * 4), true)
    ours = model.update(HISTORY, batch, chances, np.random.default_rng(0)).loss
    assert ours.item() == pytest.approx(expected.item(), rel=0.06)
    ours.backward()
    assert all(weights.grad.any() for weights in model.parameters())


@pytest.mark.parametrize("span", [4, 0])
def test_an_episode_asks_for_other_facts_of_its_support_s_relation(span):
    episodes, gaps = OneShotBatches(HISTORY.facts(), 3, config(episode_span=span, episode_size=3)), set()
    for asked, supports, _ in episodes.shuffled(np.random.default_rng(0)):
        [relation], [(s, o, t)] = set(asked[:, 1]), set(map(tuple, supports))
        assert (s, relation, o, t) in edges_of(FACTS)
        assert [s, relation, o, t] not in asked.tolist()
        gaps |= set(asked[:, 3] - t)
    assert gaps == {2, 4} if span else min(gaps) < 0


def test_the_steps_of_an_epoch_hold_each_fact_once_with_an_earlier_support():
    batches = list(SnapshotBatches(HISTORY, config(batch_size=5)).shuffled(np.random.default_rng(0)))
    asked, supports = (np.concatenate(column) for column in list(zip(*batches, strict=True))[:2])
    assert sorted(map(tuple, asked.tolist())) == sorted(edges_of(FACTS))
    assert (supports[:, 2] < asked[:, 3]).all()


def test_the_kernel_agrees_with_plain_torch():
    torch.manual_seed(0)
    scores, given = torch.randn(5, 150), (torch.randn(5, 37), torch.randn(5, 37), torch.randn(150, 37))
    expected = scores.clone()
    plain_add_hidden_scores(expected, *given)
    add_hidden_scores(scores, *given)
    torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("copying_start", [True, False])
def test_the_copying_start_ranks_the_latest_neighbour_first_before_any_training(copying_start):
    torch.manual_seed(0)
    model = FTAG(FTAGConfig(width=128, window=1, copying_start=copying_start), names()).eval()
    pairs = np.array([[s, 0, s + 6, 0] for s in range(6)])
    scores = model.checked_score(History.of(pairs, 12, 3), pairs[:, [0, 1, 3]] + [0, 0, 1])
    assert (scores.argmax(axis=1) == pairs[:, 2]).all() == copying_start


@pytest.mark.slow
def test_training_leaves_every_unit_of_the_state_alive(trained, demo):
    history = History.of(demo.facts, demo.num_entities, demo.num_relations)
    states, _ = trained("ftag").model.encoder(history, np.arange(100), np.full(100, 190))
    assert states.std(dim=0).min() > 0.01
