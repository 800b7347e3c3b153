"""LGH-HKF against its equations, written out entity by entity, and against the traps of its sources."""

import numpy as np
import pytest
import torch
from support.graphs import dataset_of, edges_of, names, random_facts, shaken, unit
from torch.nn.functional import leaky_relu

import tkgrl
from tkgrl.data.graph.history import History
from tkgrl.interfaces.training import Context
from tkgrl.models.lgh_hkf import LGHHKF, LGHConfig

FACTS = random_facts(1, count=70, entities=9, steps=8) * [1, 1, 1, 2]  # Three entities never occur.
FACTS = np.concatenate([FACTS, [[0, 1, 5, t] for t in (2, 4, 4, 6)]])
HISTORY = History.of(FACTS, 12, 3)
ASKED = np.array([[0, 1, 5, 9], [7, 2, 5, 9], [11, 2, 3, 9]])


def build(**settings):
    torch.manual_seed(0)
    base = {"width": 6, "channels": 3, "dropout": 0, "window": 3, "frequency": 0.7, "idle_entities": 0}
    return shaken(LGHHKF(LGHConfig(**base | {"relation_global_share": 0.6} | settings), names())).eval()


def encoded(model, before):
    unit_, start = model.encoder, unit(model.entities)
    states, relations, heard = start, unit_.relations, []
    for time in sorted({t for t in FACTS[:, 3] if t < before})[-3:]:
        edges = [edge[:3] for edge in edges_of(FACTS) if edge[3] == time]
        ends = [sorted({s for s, r, _ in edges if r % 3 == relation % 3}) for relation in range(6)]
        pooled = torch.stack([states[rows].mean(0) if rows else torch.zeros(6) for rows in ends])
        given = torch.cat([unit_.relations, pooled], 1)
        relations, x = unit(unit_.relation_cell(given, relations)), states
        for layer in range(2):
            norm, mix, rows = unit_.edge_norms[layer], unit_.edge_mixes[layer], []
            for entity in range(12):
                pairs = [torch.stack([x[s], relations[r]]) for s, r, o in edges if o == entity]
                if not pairs:
                    rows.append(x[entity] @ unit_.idle_loops[layer])
                    continue
                mean = (mix[:2] @ norm(torch.stack(pairs)) + mix[2]).mean(0)
                rows.append(mean @ unit_.from_edges[layer] + x[entity] @ unit_.active_loops[layer])
            x = leaky_relu(torch.stack(rows), 11 / 48)
        states = unit(unit_.entity_cell(unit(x), states))
        heard.append((unit(x), given))
    merged = []
    for side, (back, state, ahead) in enumerate(
        [(unit_.entities_back, start, states), (unit_.relations_back, unit_.relations, relations)]
    ):
        for inputs in heard[::-1] if back else []:
            state = unit(back.cell(inputs[side], state))
        merged.append(unit(ahead @ back.of_forward + state @ back.of_backward + back.bias) if back else ahead)
    return merged[0].tanh(), merged[1]


def mixed(model, head, share, given, candidates, counts, step):
    growing, turning = step * model.time.rates + model.time.phases
    times = [growing, turning.sin()]
    if model.config.steady_time:
        times = [(v - v.mean()) / (v.var(correction=0) + 1e-5).sqrt() for v in times]
    local = (head.local(*given, *times) @ candidates.T).softmax(1)
    k = model.config.frequency * (head.log_frequency_factor.exp() if model.config.learn_frequency else 1)
    logits = (counts > 0) * (head.historical(*given, *times) @ candidates.T) + k * counts
    historical = logits.softmax(1)
    if model.config.hard_mask:
        masked = logits.masked_fill(counts == 0, -torch.inf).softmax(1)
        historical = torch.where(counts.any(1, keepdim=True), masked, local)
    return (share * historical + (1 - share) * local).log()


@pytest.mark.parametrize("before", [0, 6, 9])
@pytest.mark.parametrize(
    "settings",
    [{}, {"hard_mask": True}, {"backward_pass": False, "learn_frequency": False, "steady_time": False}],
)
def test_scores_and_loss_are_those_of_the_equations(settings, before):
    """Counts stop before the query's step and take a repeated row once; the GRUs read the window alone."""
    model, history, facts = build(**settings), HISTORY.until(before), ASKED * [1, 1, 1, 0] + [0, 0, 0, before]
    entities, relations = encoded(model, before)
    counts = torch.zeros(12, 6, 12)
    for s, r, o, t in set(edges_of(FACTS)):
        counts[s, r, o] += t < before
    s, r, o, t = torch.tensor(edges_of(facts)).T
    for_entities = mixed(
        model, model.entity_head, 0.3, (entities[s], relations[r]), entities, counts[s, r], before
    )
    for_relations = mixed(
        model, model.relation_head, 0.6, (entities[s], entities[o]), relations, counts[s, :, o], before
    )
    for ours, expected in (
        (model.checked_score(history, np.stack([s, r, t], 1)), for_entities),
        (model.checked_relation_score(history, np.stack([s, o, t], 1)), for_relations),
    ):
        np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)
    loss = torch.nn.functional.nll_loss
    expected = 0.7 * loss(for_entities, o) + 0.3 * loss(for_relations, r)
    torch.testing.assert_close(model.update(history, facts, np.random.default_rng(0)).loss, expected)


@pytest.mark.parametrize("hard_mask", [False, True])
def test_every_part_is_trained(hard_mask):
    model = build(hard_mask=hard_mask).train()
    model.update(HISTORY.until(10), FACTS[FACTS[:, 3] == 10], np.random.default_rng(0)).loss.backward()
    for name, weights in model.named_parameters():
        assert weights.grad.isfinite().all(), name
        assert weights.grad.any(), name


def test_training_begins_as_the_forward_pass_alone():
    whole, forward = (LGHHKF(LGHConfig(width=6, backward_pass=on), names()).eval() for on in (True, False))
    forward.load_state_dict(whole.state_dict(), strict=False)
    scores = [model.checked_score(HISTORY.until(9), ASKED[:, [0, 1, 3]]) for model in (whole, forward)]
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_the_frequency_term_tells_a_frequent_answer_from_a_rare_one():
    """Nothing else can: the repeats are older than the window."""
    recent, query = [[2, 0, 3, t] for t in (10, 11, 12)], np.array([[0, 1, 13]])
    views = [History.of(np.array([*recent, *([0, 1, 5, t] for t in range(n))]), 12, 3) for n in (1, 6)]
    for frequency in (0, 0.7):
        once, often = (build(frequency=frequency).checked_score(view, query)[0, 5] for view in views)
        assert often > once + 0.5 if frequency else often == once


def test_an_inverse_query_in_the_batch_does_not_give_the_answer_away():
    model, both = build(), np.array([[0, 1, 9], [5, 4, 9]])
    alone = model.checked_score(HISTORY.until(9), both[:1])
    np.testing.assert_allclose(model.checked_score(HISTORY.until(9), both)[:1], alone, atol=1e-5)


def test_a_far_date_does_not_swamp_the_decoders():
    assert (
        max(v.abs().max() for v in build().time(10**6))
        < 3
        < build(steady_time=False).time(10**6)[0].abs().max()
    )


def test_lasting_facts_have_their_own_defaults_and_given_settings_beat_them(tmp_path):
    lasting = [[s, 0, s + 1, t] for s in range(5) for t in range(20)]
    for name, facts, expected in (
        ("states", lasting, (1, True, 4)),
        ("events", random_facts(0), (3, False, 4)),
    ):
        settings = {"epochs": 0, "width": 4, "baselines": False, "progress": False}
        tkgrl.fit("lgh-hkf", dataset_of(facts), out=tmp_path / name, **settings)
        config = tkgrl.fit(out=tmp_path / name, resume=True, progress=False).model.config
        assert (config.window, config.copying_start, config.width) == expected


@pytest.mark.parametrize("copying_start", [True, False])
def test_the_copying_start_ranks_the_latest_neighbour_high_before_any_training(copying_start):
    torch.manual_seed(0)
    config = LGHConfig(window=1, layers=1, frequency=0, global_share=0.001, copying_start=copying_start)
    pairs = np.array([[s, 0, s + 6, 0] for s in range(6)])
    scores = (
        LGHHKF(config, names())
        .eval()
        .checked_score(History.of(pairs, 12, 3), pairs[:, [0, 1, 3]] + [0, 0, 1])
    )
    scores[range(6), range(6)] = -np.inf
    assert ((scores.argmax(axis=1) == pairs[:, 2]).sum() >= 5) == copying_start


def test_each_snapshot_gets_its_share_of_the_updates():
    facts = np.array([[s, 0, s + 1, t] for t, size in enumerate([1, 1, 1, 1, 3]) for s in range(size)])
    for power, expected in ((0, [1, 2, 3, 4]), (2, [4, 4, 4])):  # 9 / 12 of four updates is three.
        model, steps = build(size_power=power), []
        model.update = lambda history, own, rng, steps=steps: steps.append(own[0, 3])
        [phase] = model.phases(Context(facts, History.of(facts, 12, 3), None, None))
        list(phase.run_epoch(0, np.random.default_rng(0)))
        assert len(steps) == 4
        assert sorted(steps)[-len(expected) :] == expected
