"""Planted rules, and the depth that a dataset is found to call for."""

from dataclasses import replace

import numpy as np
import pytest
from support.graphs import dataset_of, random_facts

import tkgrl
from tkgrl.envs.depth import depth_of

SMALL = {"chains": 120, "entities": 300, "steps": 80, "hub_facts": 50}


def test_a_planted_graph_is_what_its_settings_say():
    graph = tkgrl.plant_rules(
        [1, 3], chains=100, entities=5000, noise=2, hub_share=1, hub_facts=7, lag=(2, 4), new_share=0.5
    )
    data, facts = graph.dataset, set(map(tuple, graph.dataset.facts.tolist()))
    assert data.synthetic
    assert data.num_facts == 100 * (2 + 4) * (1 + 2) + 200 * 7
    for hops, chains in zip((1, 3), graph.chains.values(), strict=True):
        assert facts >= set(map(tuple, chains.reshape(-1, 4).tolist()))
        assert [data.relations[r] for r in chains[0, :, 1]][-2:] == [
            f"{hops} hops, step {hops}",
            f"{hops} hops, result",
        ]
        np.testing.assert_equal(chains[:, 1:-1, 0], chains[:, :-2, 2])
        np.testing.assert_equal(chains[:, -1, [0, 2]], np.column_stack([chains[:, 0, 0], chains[:, -2, 2]]))
        assert set(np.diff(chains[:, :, 3]).ravel()) <= {2, 3, 4, 5}
    for chain in graph.chains["3 hops, result"]:
        newer = data.facts[(data.facts[:, 3] > chain[-2, 3]) & (data.facts[:, 3] < chain[-1, 3])]
        assert max(np.count_nonzero(newer[:, [0, 2]] == middle) for middle in chain[:2, 2]) >= 7
    assert 5000 + 200 < data.num_entities < 5000 + 400


def test_its_seed_settles_it():
    same, again, other = (tkgrl.plant_rules(2, seed=seed, **SMALL).dataset.fingerprint for seed in (1, 1, 2))
    assert same == again != other


@pytest.mark.parametrize(
    "settings",
    [
        {"hops": 9},
        {"hops": []},
        {"lag": (3, 1)},
        {"lag": 2},
        {"hub_share": 2},
        {"chains": 10**7},
        {"entities": 3},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(tkgrl.UserError):
        tkgrl.plant_rules(**settings)


@pytest.mark.parametrize("hops", [1, 2, 3, 4, 5])
def test_the_depth_is_that_of_the_rule(hops):
    depth = depth_of(tkgrl.plant_rules(hops, **SMALL).dataset, partners=48)
    assert (depth.hops, depth.buried) == (max(hops, 2), False)
    assert (f"'{hops} hops, step {hops}' leads to" in depth.reason) == (hops > 2)


def test_the_longest_of_several_rules_for_one_relation_is_found():
    data = tkgrl.plant_rules(**SMALL).dataset
    facts, results = data.facts, [data.relations.find(f"{hops} hops, result") for hops in (2, 3, 4)]
    facts[np.isin(facts[:, 1], results), 1] = results[0]
    assert depth_of(dataset_of(facts, 70, 78, 300, data.num_relations)).hops == 4


def test_a_rule_of_two_hops_whose_first_fact_is_buried_is_noticed():
    graph = tkgrl.plant_rules(2, **SMALL)
    data, rng = graph.dataset, np.random.default_rng(0)
    results = graph.chains["2 hops, result"][::3, -1].repeat(80, axis=0)
    newer = np.column_stack(
        [results[:, 0], 0 * results[:, 0], rng.integers(300, size=len(results)), results[:, 3] - 1]
    )
    busy = dataset_of(np.concatenate([data.facts, newer]), 70, 78, 300, data.num_relations)
    assert depth_of(busy, partners=48)[::2] == (2, True)
    assert depth_of(busy, partners=500)[::2] == (2, False)


@pytest.mark.parametrize("entities", [30, 400, 3000])
def test_random_facts_call_for_no_depth_however_sparse(entities):
    assert depth_of(dataset_of(random_facts(0, 4000, entities), entities=entities)).hops == 2


def test_the_test_facts_have_no_say():
    data = tkgrl.plant_rules(3, **SMALL).dataset
    assert depth_of(replace(data, test=data.test[:1])) == depth_of(data)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "hops"), [("icews14", 2), ("yago", 2), ("kinship", 2), ("wn18rr", 6)])
def test_the_depths_of_the_benchmarks(name, hops, real):
    assert depth_of(real(name), partners=48)[::2] == (hops, False)
