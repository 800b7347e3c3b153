"""CluSTeR's beam, clue graphs, reasoning and rewards, by hand and against plain loops."""

import json

import numpy as np
import pytest
import torch
from support.graphs import edges_of, names, random_facts

from tkgrl.agents.beam import randomised_top
from tkgrl.agents.cluster.agent import Cluster, ClusterTraining, Stages, beam_probability
from tkgrl.agents.cluster.config import ClusterConfig
from tkgrl.agents.cluster.reasoner import clue_graphs
from tkgrl.data.graph.history import History
from tkgrl.envs.walk import Walker, WalkRules
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.training import Context
from tkgrl.training.config_file import read_config

FACTS = random_facts(0, count=90, entities=11)
HISTORY = History.of(FACTS, 12, 3)
QUERIES = np.array([[0, 0, 20], [3, 4, 20], [5, 2, 9], [11, 0, 15]])


def build(**settings):
    torch.manual_seed(0)
    return Cluster(ClusterConfig(**{"width": 6, "dropout": 0, "beam": 5} | settings), names()).eval()


def loss_of(model, facts, searches, reasons):
    training = ClusterTraining(model, Context(FACTS, HISTORY, None, None))
    return training.update(np.array(facts), searches, reasons, np.random.default_rng(0)).loss


def test_a_randomised_beam_keeps_the_best_with_the_greedy_share():
    walks, rng = Walker(HISTORY, WalkRules()).start(np.zeros((2000, 3), dtype=int)), np.random.default_rng(0)
    offsets, scores = 10 * np.arange(2001), np.tile(-np.arange(10, dtype=np.float32), 2000)

    def kept(share):
        chosen = randomised_top(offsets, walks, scores, 2, share, rng)
        assert len(np.unique(chosen)) == 4000
        return np.bincount(chosen % 10, minlength=10) / 2000

    assert kept(1).tolist() == [1, 1] + [0] * 8
    np.testing.assert_allclose(kept(0), 0.2, atol=0.03)
    # No, one or two places are greedy with the chances 1/4, 1/2 and 1/4.
    rest = 0.25 * 0.2 + 0.5 / 9
    np.testing.assert_allclose(kept(0.5), [0.8, rest + 0.25, *[rest] * 8], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distinct", "expected"),
    [(False, [[(0, 0, 1, 7)], [(0, 0, 1, 8)]]), (True, [[(2, 1, 0, 3)], [(0, 0, 1, 8)]])],
)
def test_repeats_tie_towards_the_latest_and_need_not_flood_the_beam(distinct, expected):
    history = History.of(
        np.array([[0, 0, 1, 5], [0, 0, 1, 8], [0, 0, 1, 7], [2, 1, 0, 3], [0, 0, 4, 9]]), 12, 3
    )
    model = build(beam=2, time_width=0, distinct_clues=distinct)
    model.searcher.entities.data[1:], model.searcher.relations.data[:] = 0, 0
    assert model.clues(history, np.array([0, 0, 9])) == expected


@pytest.mark.slow
@torch.no_grad()
def test_two_hop_clues_are_the_beams_own_facts_within_both_limits():
    model, crossed = build(hops=2, delta=2, reach=9, graphs=100), 0
    for query in QUERIES:
        beam, chosen = model.search(HISTORY, query[None])
        ends = beam.walker.step(beam.levels[-1], beam.actions, chosen)
        paths = [beam._hops(ends, row) for row in range(len(chosen))]
        edges = {hop.edges[0] for path in paths for hop in path}
        assert all(edge in edges_of(FACTS) and 0 < query[2] - edge[3] <= 9 for edge in edges)
        assert all(abs(path[0].edges[0][3] - path[-1].edges[0][3]) <= 2 for path in paths if path)
        forwards = {(s, r, o, t) if r < 3 else (o, r - 3, s, t) for s, r, o, t in edges}
        assert sorted(edge for graph in model.clues(HISTORY, query) for edge in graph) == sorted(forwards)
        crossed += sum(len(path) == 2 for path in paths)
    assert crossed > 3


def plain_reasoning(reasoner, query, graphs):
    state = torch.zeros(1, 6)
    for facts in graphs or [[]]:
        edges = {edge[:3] for edge in edges_of(facts)}
        x = {entity: reasoner.entities[entity] for entity, _, _ in edges}
        for blocks, loop in zip(reasoner.blocks, reasoner.loops, strict=True):
            matrix = [
                torch.cat([torch.cat([v.diag() for v in row], dim=1) for row in block]) for block in blocks
            ]
            heard = {v: [x[s] @ matrix[r] for s, r, o in edges if o == v] for v in x}
            x = {v: (sum(heard[v]) / len(heard[v]) + x[v] @ loop).relu() for v in x}
        summary = sum(x.values(), torch.zeros(6)) / max(len(x), 1)
        state = reasoner.cell(
            torch.cat([reasoner.entities[query[0]], reasoner.relations[query[1]], summary])[None], state
        )
    return reasoner.output(state)[0]


@pytest.mark.parametrize("hops", [1, 2])
@torch.no_grad()
def test_each_query_reasons_over_its_own_latest_graphs_oldest_first(hops):
    model = build(hops=hops, graphs=3, beam=8)
    graphs = [model.clues(HISTORY, query) for query in QUERIES]
    assert [len(own) for own in graphs][::3] == [3, 0]
    together = model.reasoner(QUERIES, clue_graphs(*model.search(HISTORY, QUERIES), 3))
    alone = [plain_reasoning(model.reasoner, *pair) for pair in zip(QUERIES, graphs, strict=True)]
    torch.testing.assert_close(together, torch.stack(alone))


@torch.no_grad()
def test_the_policy_is_the_papers_dot_product():
    model = build(time_width=0)
    searcher, beam = model.searcher, model.search(HISTORY, QUERIES[:1])[0]
    memory = searcher.cells[0](torch.cat([searcher.relations[6], searcher.entities[0]])[None])[0][0]
    expected_action = searcher.expected_action(
        torch.cat([searcher.entities[0], memory, searcher.relations[0]])
    )[:12]
    offered = torch.cat(
        [searcher.relations[beam.actions.relation], searcher.entities[beam.actions.entity]], dim=1
    )
    np.testing.assert_allclose(beam.policy, (offered @ expected_action).softmax(0), rtol=1e-4)


@pytest.mark.parametrize("hops", [1, 2])
def test_a_beam_that_holds_every_path_gives_the_exact_expected_reward(hops):
    partner = next(o for s, _, o, _ in edges_of(FACTS) if s == 3)
    model, facts = (
        build(hops=hops, beam=500, algorithm="reinforce", distinct_clues=False),
        [[0, 0, 5, 20], [3, 4, partner, 20]],
    )
    stages = model.stages(HISTORY, QUERIES[:2])
    chances = stages.searched[[0, 1], [5, partner]]
    assert chances.all()
    assert -loss_of(model, facts, True, False).item() == pytest.approx(chances.mean(), rel=1e-4)
    logits = torch.from_numpy(stages.reasoned)
    reasoned = logits.masked_fill(torch.from_numpy(~stages.candidates), -torch.inf).softmax(1)[
        [0, 1], [5, partner]
    ]
    joint = (
        torch.nn.functional.cross_entropy(logits, torch.tensor([5, partner]))
        - (chances * (1 + reasoned.numpy())).mean()
    )
    assert loss_of(model, facts, True, True).item() == pytest.approx(joint.item(), rel=1e-4)


def test_a_confident_miss_earns_nothing_and_the_answer_is_never_put_in_the_beam():
    model, beyond_reach = build(algorithm="reinforce"), [[0, 0, 11, 20]]
    assert loss_of(model, beyond_reach, True, False).item() == 0
    ends = Walker(HISTORY, WalkRules()).start(np.array([[0, 0, 5]] * 2))._replace(entity=np.array([1, 2]))
    assert beam_probability(np.array([[0.0, 9, 0]] * 2), ends, np.array([1, 1])).tolist() == [1, 0]


def test_the_papers_ranking_puts_candidates_first_and_ties_nothing():
    reasoned = np.array([[5, 1, 2, 0, 3]], dtype=np.float32)
    stages = Stages(np.zeros_like(reasoned), np.array([[False, True, True, False, False]]), reasoned)
    assert np.argsort(-build(ranking="candidates").combined(stages, 0.4)[0]).tolist() == [2, 1, 0, 4, 3]


@pytest.mark.slow
def test_explain_shows_the_clue_graphs_in_date_order(trained, cli):
    command = ["explain", trained("cluster").path, "--subject", "Alderbay", "--relation", "Pay"]
    clues = json.loads(cli(*command, "--json")[1])["clues"]
    dates = [clue["time"] for clue in clues]
    assert len(dates) == 10
    assert dates == sorted(set(dates))
    assert all(fact["time"] == clue["time"] for clue in clues for fact in clue["facts"])
    assert dates[-1] in cli(*command)[1].partition("Clue graphs")[2]


def test_sampled_reinforce_climbs_the_log_probability_of_the_beams_hits(demo):
    facts, names = demo.train[-40:], Names(demo.entities, demo.relations, demo.timeline)
    context = Context(demo.train, History.of(demo.train, demo.num_entities, demo.num_relations), None, None)

    def loss(seed, **settings):
        torch.manual_seed(0)
        model = Cluster(ClusterConfig(width=8, beam=4, **settings), names).eval()
        found = ClusterTraining(model, context).update(facts, True, False, np.random.default_rng(seed)).loss
        return model, found.item()

    model, sampled = loss(0, algorithm="reinforce", estimator="reinforce")
    beam, chosen = model.search(context.history, facts[:, [0, 1, 3]], np.random.default_rng(0))
    ends = beam.walker.step(beam.levels[-1], beam.actions, chosen)
    hits, sizes = ends.entity == facts[ends.query, 2], np.bincount(ends.query)[ends.query]
    assert sampled == pytest.approx(
        -(np.log(beam.policy[chosen]) * hits / sizes).sum() / len(facts), rel=1e-4
    )
    assert sampled != loss(1, algorithm="reinforce", estimator="reinforce")[1]
    assert loss(0)[1] == loss(1)[1]
    assert read_config("cluster-paper")["estimator"] == "reinforce"
