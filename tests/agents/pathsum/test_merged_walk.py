"""The merged walk against a slow one that lists every walk, and as a part of PathSum."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.graphs import dataset_of, names, random_facts

import tkgrl
from tkgrl._kernels.merged_states import CROWDS
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.deep.paths import WalkPaths
from tkgrl.agents.pathsum.deep.walk import MergedWalk
from tkgrl.agents.pathsum.time_scales import TimedQueries
from tkgrl.data.graph.background import Background
from tkgrl.data.graph.history import History
from tkgrl.training.loop import Trainer

ENTITIES, RELATIONS, NOW = 7, 2, 12
# A cycle 0-1-2, a self-loop on 1, a repeat, a fact of the query's own step, and nothing for entity 6.
DATED = [[0, 0, 1, 3], [1, 1, 2, 5], [2, 0, 0, 4], [1, 0, 1, 6], [0, 0, 1, 9], [2, 1, 3, 11], [0, 0, 4, 2]]
DATED += [[3, 0, 5, 12], [4, 0, 2, 7], [1, 1, 4, 1]]
UNDATED = [[3, 1, 5, -1], [4, 1, 3, -1]]
HISTORY = History.of(np.array(DATED), ENTITIES, RELATIONS).with_background(
    Background(np.array(UNDATED), ENTITIES, RELATIONS)
)
QUERIES = np.array([[0, 0, NOW], [1, 3, NOW], [6, 1, NOW], [5, 2, NOW]])


def asked(queries):
    subject, relation, now = queries.T.copy()
    return TimedQueries(subject, relation, now, now)


def walk_of(hops, **settings):
    torch.manual_seed(hops)
    walk = MergedWalk(PathSumConfig(hops=hops, merged_walk=True, walk_width=8, **settings), RELATIONS)
    for layer in walk.layers:
        layer.asked_wishes.data.normal_(0, 0.5)
    return walk


def facts_at(entity):
    """(relation, next entity, gap), with only the latest fact of each pair of the first two."""
    gaps = {}
    for s, r, o, step in sorted(DATED, key=lambda fact: fact[3]):
        for here, relation, there in ((s, r, o), (o, r + RELATIONS, s)):
            if here == entity and step < NOW:
                gaps[relation, there] = NOW - step
    undated = [(r, o, 0) for s, r, o, _ in UNDATED if s == entity]
    undated += [(r + RELATIONS, s, 0) for s, r, o, _ in UNDATED if o == entity]
    return [(*pair, gap) for pair, gap in gaps.items()] + undated


def policies(walk, subject, relation):
    """For each hop and entity, the chance of stopping and of each fact, one state and one fact at a time."""
    zero, hops = torch.zeros(8), len(walk.layers) - 1
    arrivals, vectors, by_hop = {subject: [(torch.ones(()), zero)]}, [], []
    for hop, layer in enumerate(walk.layers):
        profile_tables, key_tables, message_tables = layer.tables(walk.features)
        following, policy = defaultdict(list), {}
        vectors.append({})
        for entity, ways in arrivals.items():
            offered = []
            for kind, there, gap in (facts := facts_at(entity)):
                alike = [1 / max(other_gap, 1) for other, _, other_gap in facts if other == kind]
                age = math.floor(2 * math.log2(gap)) + 1 if gap else 0
                context = age * CROWDS + math.ceil(math.log2(len(alike)))
                offered.append((kind, there, gap, context, 1 / max(gap, 1) / sum(alike)))
            mass = sum(flow for flow, _ in ways)
            mean = sum(flow * message for flow, message in ways) / mass
            summed = sum(message for _, message in ways) / math.sqrt(len(ways))
            memory = next((level[entity] for level in vectors[-2:-4:-1] if entity in level), zero)
            profile = sum(
                (p * profile_tables[0][r] * profile_tables[1][c] for r, _, _, c, p in offered), zero
            )
            numbers = torch.tensor([len(ways), len(facts)]).log1p()
            gain, shift = layer.asked[relation].chunk(2)
            hidden = layer.hidden(torch.cat([profile, mean, summed, memory, numbers])) * (1 + gain) + shift
            vector = vectors[-1][entity] = layer.norm(layer.vector(hidden.relu()) + mean)
            wish = layer.wanted(vector) + layer.asked_wishes[relation]
            offered = offered if hop < hops else []
            weights = [p * (wish @ (key_tables[0][r] + key_tables[1][c])).exp() for r, _, _, c, p in offered]
            stop = layer.stop(vector)[0].exp()
            whole = 1 + stop + sum(weights)
            policy[entity] = stop / whole, {}
            for (kind, there, gap, context, _), weight in zip(offered, weights, strict=True):
                if there != subject:
                    policy[entity][1][entity, kind, there, NOW - gap if gap else -1] = weight / whole
                    message = vector * message_tables[0][kind] + message_tables[1][context]
                    following[there].append((mass * weight / whole, message))
        by_hop.append(policy)
        arrivals = following
    return by_hop


def every_walk(walk, subject, relation):
    """The probability of each walk, as a tuple of its edges, among those that stop."""
    by_hop, walks = policies(walk, subject, relation), {}

    def go_on(entity, edges, chance):
        stop, crossings = by_hop[len(edges)][entity]
        walks[edges] = chance * stop
        for edge, its_chance in crossings.items():
            go_on(edge[2], (*edges, edge), chance * its_chance)

    go_on(subject, (), torch.ones(()))
    whole = sum(walks.values())
    return {edges: chance / whole for edges, chance in walks.items()}


def distribution_by_enumeration(walk, query, fallback):
    shares = [torch.zeros(())] * ENTITIES
    for edges, chance in every_walk(walk, *query[:2].tolist()).items():
        for entity in range(ENTITIES):
            shares[entity] = shares[entity] + chance * (edges[-1][2] == entity if edges else fallback[entity])
    return torch.stack(shares)


@pytest.mark.parametrize("hops", [1, 2, 4])
def test_its_probabilities_and_gradients_are_those_of_every_walk(hops):
    walk, answers = walk_of(hops), np.array([5, 1, 2, 0])
    fallback = np.random.default_rng(0).dirichlet(np.ones(ENTITIES), len(QUERIES)).astype(np.float32)
    expected = torch.stack(
        [distribution_by_enumeration(walk, *pair) for pair in zip(QUERIES, fallback, strict=True)]
    )
    walked = walk(HISTORY, asked(QUERIES))
    shares = walked.distribution(fallback.copy())
    np.testing.assert_allclose(shares, expected.detach(), rtol=1e-4)
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(
        shares[2], fallback[2], rtol=1e-5
    )  # An entity without facts can only fall back.

    rows = np.arange(len(QUERIES))
    losses = walked.probability(answers, torch.from_numpy(fallback[rows, answers])), expected[rows, answers]
    ours, theirs = (
        torch.autograd.grad(loss.log().sum(), list(walk.parameters()), materialize_grads=True)
        for loss in losses
    )
    assert sum(float(gradient.abs().sum()) for gradient in theirs) > 1
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-3, atol=2e-5)


@torch.no_grad()
def test_it_lists_every_path_once_and_the_best_first():
    walk = walk_of(4)
    walks, paths = every_walk(walk, 0, 0), WalkPaths(walk(HISTORY, asked(QUERIES[:1])))
    assert len(walks) > 100
    assert paths.fallback == pytest.approx(float(walks[()]), rel=1e-4)
    for answer in range(ENTITIES):
        expected = {
            edges: float(chance) for edges, chance in walks.items() if edges and edges[-1][2] == answer
        }
        listed = list(paths.to(answer))
        assert len(listed) == len(expected)
        assert {tuple(hop.edges[0] for hop in path.hops): path.weight for path in listed} == pytest.approx(
            expected, rel=1e-4
        )
        assert (np.diff([path.weight for path in listed]) <= 1e-9).all()
        assert paths.total(answer) == pytest.approx(sum(expected.values()), rel=1e-4)


@torch.no_grad()
def test_pruning_keeps_the_likeliest_states_and_their_paths_still_add_up():
    history = History.of(random_facts(0, 200, entities=40, relations=RELATIONS), 40, RELATIONS)
    query = asked(np.array([[3, 1, 30]]))
    whole, pruned = (walk_of(3, states=states)(history, query) for states in (40, 4))
    first = whole.levels[1]
    assert len(first.entity) > 4
    assert set(pruned.levels[1].entity) == set(first.entity[first.mass.argsort()[-4:]])
    assert [len(level.entity) for level in pruned.levels] == [1, 4, 4, 4]
    paths, shares = WalkPaths(pruned), pruned.distribution(np.zeros((1, 40), dtype=np.float32))[0]
    assert shares.sum() + paths.fallback == pytest.approx(1, rel=1e-5)
    np.testing.assert_allclose([sum(p.weight for p in paths.to(e)) for e in range(40)], shares, rtol=1e-4)


def test_its_kernels_give_what_plain_torch_does_where_states_and_facts_are_cut(monkeypatch):
    history = History.of(random_facts(1, 900, entities=30, relations=RELATIONS), 30, RELATIONS)
    queries, answers = np.array([[3, 1, 30], [4, 2, 9], [5, 0, 15]]), np.array([7, 8, 9])
    walk = walk_of(3, states=6, state_facts=5)

    def outcome():
        chances = walk(history, asked(queries)).probability(answers, torch.full((3,), 0.01))
        return chances.detach(), *torch.autograd.grad(
            chances.log().sum(), list(walk.parameters()), materialize_grads=True
        )

    fused = outcome()
    monkeypatch.setattr("tkgrl._kernels.compiling.kernels_enabled", lambda: False)
    for one, other in zip(fused, outcome(), strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-3, atol=2e-5)


@torch.no_grad()
def test_a_fact_under_hundreds_of_newer_ones_is_reached():
    newer = [[1, 0, 3 + n, 5 + n % 4] for n in range(600)]
    history = History.of(np.array([[0, 0, 1, 1], [1, 1, 2, 2], *newer]), 700, RELATIONS)
    paths = WalkPaths(walk_of(2)(history, asked(np.array([[0, 0, 10]]))))
    [best] = islice(paths.to(2), 1)
    assert [hop.edges[0] for hop in best.hops] == [(0, 0, 1, 1), (1, 1, 2, 2)]


@pytest.mark.parametrize("history", [HISTORY, HISTORY.until(0), HISTORY.until(0).with_background(None)])
def test_a_batch_in_which_no_walk_can_move_falls_back(history):
    walk = walk_of(3)
    chance = walk(history, asked(QUERIES[2:3])).probability(np.array([1]), torch.tensor([0.25]))
    assert chance.item() == pytest.approx(0.25)
    gradients = torch.autograd.grad(chance.sum(), list(walk.parameters()), materialize_grads=True)
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_one_hop_takes_no_path_by_way_of_a_partner():
    history, query = History.of(random_facts(0), 12, 3), np.array([0, 0, 20])
    for hops in (1, 2):
        model = PathSum(PathSumConfig(hops=hops), names()).eval()
        lengths = {
            len(path.hops) for each in model.support(history, query, np.arange(12), 50) for path in each.paths
        }
        assert max(lengths) == hops
        assert np.exp(model.log_probabilities(history, query[None])).sum() == pytest.approx(1, rel=1e-5)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    graph = tkgrl.plant_rules(3, chains=250, entities=200, steps=120, hub_facts=60, new_share=0.3, seed=5)
    quick = {"epochs": 1, "review": False, "epoch_queries": 1000, "walk_queries": 3000, "states": 32}
    out = tmp_path_factory.mktemp("planted") / "run"
    return graph, tkgrl.fit(
        dataset=graph.dataset, out=out, relations="3 hops, result", progress=False, **quick
    )


@pytest.mark.slow
def test_by_default_it_finds_the_depth_and_its_top_path_is_the_planted_chain(planted):
    graph, run = planted
    assert (run.config.hops, run.metrics["test"]["mrr"] > 0.9, run.metrics.get("advice")) == (3, True, None)
    data, reopened = graph.dataset, tkgrl.load_run(run.path)
    chains = [chain for chain in graph.chains["3 hops, result"].tolist() if chain[-1][3] >= data.test[0, 3]]
    right = 0
    for *chain, (subject, _, answer, step) in chains:
        forecast = reopened.explain(
            data.entities[subject], "3 hops, result", time=step, answer=data.entities[answer]
        )
        [explained] = forecast.answers
        assert sum(path.probability for path in explained.paths) + explained.remainder == pytest.approx(
            explained.probability
        )
        assert explained.factor == pytest.approx(1, rel=1e-3)
        cited = [tuple(vars(step.facts[0]).values()) for step in explained.paths[0].steps if step.facts]
        right += cited == [(data.entities[s], data.relations[r], data.entities[o], t) for s, r, o, t in chain]
    assert right >= 0.9 * len(chains) > 10


@pytest.mark.slow
def test_its_first_rule_is_the_planted_one_with_figures_that_a_recount_gives(planted):
    graph, run = planted
    data, summary = graph.dataset, run.patterns(sample=10)[0]
    rule = summary["patterns"][0]
    assert [step["relation"] for step in rule["steps"]] == [f"3 hops, step {n}" for n in (1, 2, 3)]
    true = {tuple(fact) for fact in data.test.tolist() if data.relations[fact[1]] == "3 hops, result"}
    ends = set()
    for subject, relation, _, now in true:
        here = {subject}
        for step in rule["steps"]:
            facts = data.facts[data.facts[:, 1] == data.relations.find(step["relation"])].tolist()
            here = {o for s, _, o, t in facts if s in here and now - rule["within"] <= t < now} - {subject}
        ends |= {(subject, relation, entity, now) for entity in here}
    assert (rule["cases"], rule["support"]) == (len(ends), len(ends & true))
    assert rule["precision"] == rule["support"] / rule["cases"] > 0.7


@pytest.mark.slow
def test_a_deep_run_takes_newer_events_with_new_names(planted):
    graph, run = planted
    start = graph.dataset.num_steps
    events = [(f"new {n}", f"3 hops, step {n + 1}", f"new {n + 1}", start + 2 * n) for n in range(3)]
    with pytest.warns(tkgrl.DataWarning, match="new"):
        newer = run.with_events([*events, ("new 0", "unheard of", "entity 001", start)])
    assert newer.predict("new 0", "3 hops, result", time=start + 7).answers[0].entity == "new 3"


@pytest.mark.slow
def test_a_deep_run_keeps_the_contract():
    settings = {"hops": 3, "epochs": 1, "walk_queries": 600, "states": 12, "review": False}
    graph = tkgrl.plant_rules(3, chains=150, entities=60, steps=60, hub_share=0, noise=1)
    assert "future" in tkgrl.check_forecaster("pathsum", graph.dataset, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("static", [False, True])
def test_the_walk_resumes_exactly(static, tmp_path, monkeypatch):
    data = dataset_of(random_facts(0, entities=40), entities=40)
    if static:
        undated = {split: data.split(split) * [1, 1, 1, 0] for split in ("train", "valid", "test")}
        data = replace(data, timeline=replace(data.timeline, static=True), **undated)
    given = {
        "hops": 3,
        "epochs": 2,
        "walk_queries": 64,
        "review": False,
        "refit": not static,
        "progress": False,
    }
    whole, run_epoch = tkgrl.fit(dataset=data, out=tmp_path / "whole", **given), Trainer._run_epoch

    def interrupted(trainer, phase, *more):
        if (phase.name, trainer._at.epoch) == ("walk", 1):
            raise KeyboardInterrupt
        return run_epoch(trainer, phase, *more)

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "_run_epoch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tkgrl.fit(dataset=data, out=tmp_path / "cut", **given)
    tkgrl.fit(out=tmp_path / "cut", resume=True, progress=False)
    for file in whole.path.rglob("weights.safetensors"):
        expected, resumed = map(load_file, (file, tmp_path / "cut" / file.relative_to(whole.path)))
        torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


def test_settings_that_cannot_work_are_refused_before_training(tmp_path, monkeypatch):
    data, out = dataset_of(random_facts(0)), tmp_path / "run"
    with pytest.raises(tkgrl.UserError, match="Only the merged walk goes past 2"):
        tkgrl.fit(dataset=data, out=out, hops=3, merged_walk=False)
    with pytest.raises(tkgrl.UserError, match="states has no effect without merged_walk"):
        tkgrl.fit(dataset=data, out=out, states=5)
    monkeypatch.setenv("TKGRL_MEMORY_GB", "8")
    with pytest.raises(tkgrl.UserError, match=r"may need [\d.]+ GB .* lower hops or states"):
        tkgrl.fit(out=out, hops=8, states=10_000, walk_width=1024, walk_batch_size=4096)
    with pytest.raises(tkgrl.UserError, match=r"may need [\d.]+ GB .* lower hops or max_actions"):
        tkgrl.fit("titer", out=out, hops=8, rollouts=10_000)
    assert not out.exists()
