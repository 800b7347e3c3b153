"""TITer against the paper's formulas and against enumerating every walk."""

import runpy
import weakref
from collections import defaultdict
from dataclasses import asdict, fields

import numpy as np
import pytest
import torch
from support.folders import EXAMPLES
from support.graphs import dataset_of, random_facts
from support.small_titer import HISTORY, QUERIES, every_walk, policy_of, small_titer

import tkgrl
from tkgrl._utils.tensors import take, take_sparsely
from tkgrl.agents.beam import beam_search, search_parts
from tkgrl.agents.titer._fused.policy import FusedPolicy
from tkgrl.agents.titer.inductive import InductiveMean
from tkgrl.agents.titer.policy import TiterPolicy
from tkgrl.data.graph.history import History
from tkgrl.envs.faces import TemporalWalkVectorEnv
from tkgrl.interfaces.training import Optimisation
from tkgrl.training.optimiser import Optimiser


@pytest.mark.parametrize("hops", [1, 2, 3])
@pytest.mark.parametrize(("pooling", "pool"), [("sum", sum), ("best", max)])
def test_a_wide_beam_equals_enumerating_the_papers_policy(hops, pooling, pool):
    model, walker = small_titer(hops)
    weights = beam_search(policy_of(model, QUERIES), walker, QUERIES, 1000).entity_weights(pooling)
    for query, ours in zip(QUERIES.tolist(), weights, strict=True):
        ends = defaultdict(lambda: [0.0])
        for entity, probability in every_walk(model, walker, query):
            ends[entity].append(probability.item())
        np.testing.assert_allclose(ours, [pool(ends[entity]) for entity in range(12)], atol=1e-5)


def test_a_narrow_beam_keeps_the_likeliest_first_hops():
    model, walker = small_titer(2)
    wide, narrow = (beam_search(policy_of(model, QUERIES[:1]), walker, QUERIES[:1], k) for k in (100, 2))
    assert len(wide.log_reach) == 5
    np.testing.assert_allclose(np.sort(narrow.log_reach), np.sort(wide.log_reach)[-2:])


def test_the_inductive_mean_by_hand():
    embeddings = torch.tensor([[2.0], [4.0], [10.0], [100.0]])
    training = np.array([[0, 0, 2, 0], [1, 0, 2, 0], [1, 0, 2, 1], [2, 1, 0, 1]])
    inductive = InductiveMean(4, 2, width=1, keep=0.1)
    inductive.fit(training, embeddings)
    assert inductive.means[:, 0].tolist() == [3, 10, 10, 2]

    history = History.of(np.array([*training, [3, 0, 2, 5], [3, 1, 0, 6], [2, 1, 3, 6]]), 4, 2)
    after_one = 0.1 * 100 + 0.9 * 3
    for step, expected in ((5, 100), (6, after_one), (7, 0.1 * after_one + 0.9 * (10 + 2) / 2)):
        table = inductive.table(history.until(step), embeddings)
        assert table[:, 0].tolist() == pytest.approx([2, 4, 10, expected])
    asked = inductive.subjects(np.array([[3, 1, 5], [0, 1, 5]]), embeddings)
    assert asked[:, 0].tolist() == pytest.approx([0.1 * 100 + 0.9 * 10, 2])
    assert embeddings[3] == 100


def as_plain(model):
    """The example's plain network, with the weights of the fused `model`."""
    net, example = (
        model.network,
        runpy.run_path(str(EXAMPLES / "plain_titer.py")),
    )
    shared = {field.name for field in fields(example["PlainTiterConfig"])} & {
        f.name for f in fields(model.config)
    }
    config = example["PlainTiterConfig"](**{name: getattr(model.config, name) for name in shared})
    plain = example["PlainTiter"](config, model.names).eval()
    weights = {
        "entities": net.entities,
        "relations": net.relations,
        "log_frequency": net.time_code.frequency,
        "phase": net.time_code.phase,
        "lstm.weight_ih": torch.cat([net.lstm_relation, net.lstm_entity, net.lstm_time]).T,
        "lstm.weight_hh": net.lstm_state.T,
        "lstm.bias_ih": net.lstm_bias,
        "lstm.bias_hh": torch.zeros_like(net.lstm_bias),
        "hidden.weight": torch.cat([net.mlp_state, net.mlp_query]).T,
        "hidden.bias": net.mlp_bias,
        "expected.weight": net.expected_action.T,
        "expected.bias": net.expected_action_bias,
        "gate.weight": torch.cat([net.gate_action, net.gate_state, net.gate_query])[None],
        "gate.bias": net.gate_bias,
        "temperature": model.temperature,
    }
    plain.load_state_dict(weights | net.value_head.state_dict(prefix="value_head."))
    return plain


@pytest.mark.slow
@pytest.mark.parametrize("padded", [False, True])
def test_the_plain_example_equals_the_fused_form_in_its_decisions_gradients_and_forecasts(padded):
    model, walker = small_titer(3, value_function=True, inductive_mean=False)
    plain, rng, rules = as_plain(model), np.random.default_rng(0), asdict(walker.rules)
    ours, theirs = (
        TemporalWalkVectorEnv(40, dataset_of(random_facts(1, count=60)), padded=form, **rules)
        for form in (padded, True)
    )
    rows = {"index": rng.integers(60, size=10).repeat(4)}
    seen, totals = [envs.reset(options=rows)[0] for envs in (ours, theirs)], [0, 0]
    for _ in range(3):
        decisions = model._decide(seen[0]), plain._decide(seen[1])
        actions = decisions[0].sample(rng)
        found = [
            torch.stack([each.log_probability(actions), each.entropy(), each.value]) for each in decisions
        ]
        torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
        totals = [total + part.sum() for total, part in zip(totals, found, strict=True)]
        seen = [envs.step(actions)[0] for envs in (ours, theirs)]
    tables = (model.network.entities, plain.entities)
    torch.testing.assert_close(*map(torch.autograd.grad, totals, tables), atol=1e-3, rtol=1e-3)
    view = HISTORY.until(20)
    np.testing.assert_allclose(*(each.checked_score(view, QUERIES[:1]) for each in (model, plain)), atol=1e-4)


@pytest.mark.parametrize("more", [{}, {"decoupled_decay": False}, {"amsgrad": True}])
def test_sparse_updates_take_adams_step_on_the_rows_used_and_leave_the_rest(more):
    tables = [torch.nn.Parameter(torch.arange(12.0).reshape(6, 2)) for _ in range(2)]
    optimisers = [
        Optimiser(Optimisation([table], 0.1, 0.2, max_gradient_norm=1.0, **more), 1, 3) for table in tables
    ]
    for update, rows in enumerate(([1, 4, 4], [4, 1], [4])):
        before = tables[0].detach().clone()
        for table, optimiser, gather in zip(tables, optimisers, (take_sparsely, take), strict=True):
            optimiser.step(gather(table, np.array(rows)).sin().sum(), update)
        torch.testing.assert_close(tables[0][rows], tables[1][rows])
    assert (tables[0] != before).any(dim=1).nonzero().tolist() == [[4]]
    assert (tables[1][1] != before[1]).all()


@pytest.mark.parametrize("settings", [{}, {"algorithm": "actor-critic"}, {"optimiser": "rmsprop"}])
def test_sparse_updates_change_no_gradient(settings, tmp_path):
    """Every entity is in every batch, so no row is ever left behind."""
    data = dataset_of([[s, 0, (s + t) % 3, t] for s in range(3) for t in range(20)], entities=3)
    given = {"epochs": 1, "progress": False, "baselines": False} | settings
    dense, sparse = (
        tkgrl.fit("titer", data, out=tmp_path / str(on), sparse_updates=on, **given) for on in (False, True)
    )
    np.testing.assert_allclose(sparse.score([[0, 0, 19]]), dense.score([[0, 0, 19]]), atol=1e-3)
    assert type(dense.config).defaults_for(np.array([[0, 0, 99_999, 0]]))["sparse_updates"]


@pytest.mark.slow
def test_searching_side_by_side_changes_no_score(trained):
    run, threads = trained("titer"), torch.get_num_threads()
    queries = np.unique(run.dataset.test[:80, [0, 1, 3]] * [1, 1, 0] + [0, 0, run.dataset.num_steps], axis=0)
    scores = []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            scores.append(run.score(queries))
    finally:
        torch.set_num_threads(threads)
    assert len(search_parts(queries, run.model.walker(None), run.config.beam, 2)) == 2
    np.testing.assert_allclose(*scores, atol=1e-4)


SHARING = np.array([[0, 1, 20], [5, 4, 12], [0, 2, 20], [0, 1, 17], [5, 0, 12]])
NO_DROPOUT = {"entity_dropout": 0, "wanted_dropout": 0, "subject_dropout": 0}


@pytest.mark.parametrize("hops", [1, 2, 4])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        NO_DROPOUT | {"time_code": "linear"},
        NO_DROPOUT | {"wanted_dropout": 0.4, "value_function": True},
        NO_DROPOUT | {"subject_dropout": 0.5},
        NO_DROPOUT | {"entity_dropout": 0.5, "value_function": True},
    ],
)
def test_the_backward_pass_by_hand_equals_autograds(hops, sparse, settings):
    model, walker = small_titer(hops, sparse_updates=sparse, **settings)
    network, found = model.train().network, []
    queries = SHARING + np.array([0, 0, 3000 * (hops == 2)])  # Late enough that only some gaps are encoded.
    for kind, given in ((FusedPolicy, [queries]), (TiterPolicy, [network.entities, *queries.T[:2]])):
        torch.manual_seed(1)
        policy = kind(network, *given)
        outputs = beam_search(policy, walker, queries, 6).log_policies
        outputs += [] if policy.value() is None else [policy.value()]
        # Several losses from one forward pass, of which some leave outputs out.
        losses = [torch.cat(outputs).sin().sum(), outputs[0].exp() @ outputs[0], outputs[-1].square().sum()]
        gradients = [
            torch.autograd.grad(loss, [*model.parameters()], retain_graph=True, materialize_grads=True)
            for loss in losses
        ]
        assert gradients[0][0].is_sparse == sparse
        found.append([outputs, [[own.to_dense() for own in each] for each in gradients]])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("hops", [1, 3])
def test_queries_that_share_their_states_get_the_same_paths_and_gradients(hops):
    model, walker = small_titer(hops)
    shared, apart = model._learning_policy(SHARING), policy_of(model, SHARING)
    totals = []
    for policy in (shared, apart):
        log_policy = torch.cat(beam_search(policy, walker, SHARING, 6).log_policies)
        gradients = torch.autograd.grad(log_policy.sin().sum(), [*model.parameters()], materialize_grads=True)
        totals.append((log_policy, *gradients))
    torch.testing.assert_close(*totals, atol=1e-4, rtol=1e-4)
    assert len(shared._tape._steps[0].states) == 2
    with torch.no_grad():  # A forecast goes on sharing after the first hop.
        beam = beam_search(shared := model._learning_policy(SHARING), walker, SHARING, 6)
    torch.testing.assert_close(torch.cat(beam.log_policies), totals[1][0], atol=1e-4, rtol=1e-4)
    assert len(shared._tape._steps[-1].states) < len(apart._memory[0])


def test_a_loss_from_before_a_step_is_refused():
    model, walker = small_titer(1)
    [log_policy] = beam_search(model._learning_policy(SHARING), walker, SHARING, 6).log_policies
    with torch.no_grad():
        model.network.mlp_state += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        log_policy.sum().backward()


def test_a_batch_is_freed_without_the_garbage_collector():
    model, walker = small_titer(2)
    beam = beam_search(policy := model._learning_policy(SHARING), walker, SHARING, 6)
    tape = weakref.ref(policy._tape)
    del policy
    assert tape() is not None
    del beam
    assert tape() is None


def test_an_untrained_subjects_queries_share_no_state():
    model, _ = small_titer(2)
    facts = HISTORY.facts()
    model.inductive.fit(facts[(facts[:, [0, 2]] != 0).all(axis=1)], model.network.entities)
    queries, view = np.array([[0, 1, 20], [0, 2, 20], [5, 1, 20], [5, 2, 20]]), HISTORY.until(20)
    alone = [model.checked_score(view, query[None])[0] for query in queries]
    np.testing.assert_allclose(model.checked_score(view, queries), alone, atol=1e-5)


def test_a_negative_id_is_refused():
    with pytest.raises(IndexError, match="ids must be from 0"):
        small_titer(1)[0]._learning_policy(np.array([[0, -1, 20]]))
