"""Features and offers of one's own, in the environment: what they are shown, and what comes of it."""

import gymnasium
import numpy as np
import pandas
import pytest
from gymnasium.utils.env_checker import check_env
from support.graphs import dataset_of, edges_of, random_facts

import tkgrl
from tkgrl import UserError
from tkgrl.data.graph.history import History
from tkgrl.envs import own_functions

ID = "tkgrl/TemporalWalk-v1"
FACTS = random_facts(3, count=400)
DATA = dataset_of(FACTS)
EDGES = set(edges_of(FACTS))
SLOTS = 7


def played(count=60, **given):
    """The observations before each hop of some random walks, and after the last."""
    given = {"dataset": DATA, "split": "test", "hops": 2, "max_actions": SLOTS} | given
    envs, rng = gymnasium.make_vec(ID, count, **given), np.random.default_rng(0)
    seen = [envs.reset(seed=0)[0]]
    for _ in range(given["hops"]):
        seen.append(envs.step(rng.integers(seen[-1]["mask"].sum(axis=1)))[0])
    return seen


def legal(observation):
    """Each legal action with its query, its position and its features."""
    for row, slot in zip(*observation["mask"].nonzero(), strict=True):
        numbers = observation["features"][row, slot].tolist()
        yield (
            observation["query"][row],
            observation["position"][row],
            observation["actions"][row, slot],
            numbers,
        )


def all_it_is_shown(candidates, history):
    latest = history.facts()[:, 3].max(initial=-1)
    whole = np.column_stack([np.full(len(candidates.gap), candidates.step), *candidates[2:]])
    return np.column_stack([whole, np.full(len(whole), latest)])


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("at_most", [3, 50_000])
def test_a_feature_gets_each_action_with_the_facts_before_its_own_query(split, at_most, monkeypatch):
    monkeypatch.setattr(own_functions, "_CANDIDATES_A_CALL", at_most)
    *before_hops, ended = played(split=split, features=all_it_is_shown)
    assert len(set(before_hops[0]["query"][:, 2])) > 2
    for hop, observation in enumerate(before_hops):
        assert not observation["features"][observation["mask"] == 0].any()
        for (subject, asked, step), (here, _), action, numbers in legal(observation):
            latest = FACTS[FACTS[:, 3] < step, 3].max(initial=-1)
            assert numbers == [step, subject, asked, hop, here, *action, latest]
    assert not ended["features"].any()


def test_pair_counts_are_those_of_a_plain_count():
    for observation in played(features="pair-counts")[:2]:
        for (subject, asked, step), _, (_, entity, _), numbers in legal(observation):
            between = [edge for edge in EDGES if (edge[0], edge[2]) == (subject, entity) and edge[3] < step]
            groups = between, [edge for edge in between if edge[1] == asked]
            recency = [max(((step - edge[3]) ** -0.5 for edge in group), default=0) for group in groups]
            assert numbers == pytest.approx([*np.log1p(list(map(len, groups))), *recency], rel=1e-5)


def test_pair_counts_refuse_an_unknown_id():
    with pytest.raises(IndexError):
        History.of(FACTS, 12, 3).pair_counts(np.array([0]), np.array([0]), np.array([12]))


ROWS = [(f"e{s}", f"r{r}", f"e{o}", t) for s, r, o, t in random_facts(1, entities=3).tolist()]
LISTED = {"name": ["e1", "e0"], "size": [30, 10], "place": [[0.0, 4.0], [3.0, 4.0]], "motto": ["7", "go"]}


@pytest.mark.parametrize("form", ["frame", "arrays", "csv", "parquet", "jsonl", "dicts"])
def test_numbers_and_vectors_are_read_from_any_list_of_entities(form, tmp_path):
    frame, file = pandas.DataFrame(LISTED), tmp_path / f"entities.{form}"
    if form == "parquet":
        import duckdb

        duckdb.from_df(frame).write_parquet(str(file))
    source = {
        "frame": lambda: frame,
        "arrays": lambda: frame.assign(place=list(np.array(LISTED["place"]))),
        "csv": lambda: frame.to_csv(file, index=False) or file,
        "parquet": lambda: file,
        "jsonl": lambda: frame.to_json(file, orient="records", lines=True) or file,
        "dicts": lambda: frame.to_dict("records"),
    }[form]()
    data = tkgrl.load_dataset(ROWS, entities=source)
    np.testing.assert_array_equal(data.entities.numbers.values, [[10, 3, 4], [30, 0, 4], [np.nan] * 3])
    assert "each entity has 3 number(s), from 'size', 'place'" in " ".join(data.notes)
    assert "'motto' (it has 'go') are not read" in " ".join(data.notes)
    assert data.fingerprint == tkgrl.load_dataset(ROWS).fingerprint


@pytest.mark.parametrize("cells", [["1,5", "2"], ["[1 2]", "[1]"], ["inf", "2"], ["[]", "[]"]])
def test_a_column_that_is_not_plainly_numbers_is_not_read(cells):
    data = tkgrl.load_dataset(ROWS, entities=[("name", "x"), *zip(["e0", "e1"], cells, strict=True)])
    assert data.entities.numbers is None
    with pytest.raises(UserError, match="entity-columns needs numbers"):
        played(dataset=data, features="entity-columns")


def test_a_missing_number_is_unknown_and_two_for_one_name_are_refused():
    data = tkgrl.load_dataset(ROWS, entities=[("name", "x"), ("e0", "NA"), ("e1", 2), ("e1", 2), ("e2", "")])
    np.testing.assert_array_equal(data.entities.numbers.values, [[np.nan], [2], [np.nan]])
    with pytest.raises(UserError, match="'e1' is listed twice, with other numbers"):
        tkgrl.load_dataset(ROWS, entities=[("name", "x"), ("e0", 1), ("e1", 2), ("e1", 3), ("e2", 1)])


def test_the_features_of_entities_are_as_worked_by_hand():
    data = tkgrl.load_dataset(ROWS, entities=pandas.DataFrame(LISTED))
    standard = np.array([[-1, 1, 0], [1, -1, 0], [0, 0, 0]])
    alike = (10 * 30 + 4 * 4) / np.sqrt((100 + 9 + 16) * (900 + 16))
    cosines = np.array([[1, alike, 0], [alike, 1, 0], [0, 0, 0]])
    [observation, *_] = played(dataset=data, features="entity-columns, entity-similarity")
    for (subject, _, _), _, (_, entity, _), numbers in legal(observation):
        expected = [*standard[entity], *abs(standard[entity] - standard[subject]), cosines[subject, entity]]
        assert numbers == pytest.approx(expected, abs=1e-6)


def test_an_environment_with_features_passes_gymnasium_s_checks_and_may_be_ragged():
    check_env(gymnasium.make(ID, dataset=DATA, features="pair-counts").unwrapped)
    padded = played(features="pair-counts")[0]
    given = {"dataset": DATA, "split": "test", "hops": 2, "max_actions": SLOTS, "features": "pair-counts"}
    ragged = gymnasium.make_vec(ID, 60, padded=False, **given).reset(seed=0)[0]
    np.testing.assert_array_equal(ragged["features"], padded["features"][padded["mask"] == 1])


def oldest_to_even_entities(candidates, history):
    return np.where(
        candidates.entity % 2, -np.inf, candidates.gap * 1000 - candidates.relation * 20 - candidates.entity
    )


@pytest.mark.parametrize("at_once", [2, 256])
def test_an_offer_picks_and_orders_among_all_legal_facts(at_once, monkeypatch):
    monkeypatch.setattr(own_functions, "_STATES_AT_ONCE", at_once)
    for hop, observation in enumerate(played(offer=oldest_to_even_entities, distinct=False)[:2]):
        for (_, _, step), (here, gap), actions, mask in zip(
            *(observation[key] for key in ("query", "position", "actions", "mask")), strict=True
        ):
            facts = sorted((t, r, o) for s, r, o, t in EDGES if s == here and t < step and not o % 2)
            expected = [[6, here, gap]] * hop + [[r, o, step - t] for t, r, o in facts]
            assert actions[mask == 1].tolist() == expected[:SLOTS]


def test_true_and_false_keep_the_order_and_a_walk_that_is_offered_nothing_stays():
    everything = played(offer=lambda candidates, history: candidates.gap >= 0)
    for ours, expected in zip(everything[:2], played(offer="latest")[:2], strict=True):
        np.testing.assert_array_equal(ours["actions"], expected["actions"])
    first, *_, last = played(offer=lambda candidates, history: candidates.gap < 0)
    assert (first["mask"].sum(axis=1) == 1).all()
    assert (last["position"][:, 0] == last["query"][:, 0]).all()


def not_a_number(candidates, history):
    return np.full(len(candidates.gap), np.nan)


def too_short(candidates, history):
    return np.zeros(len(candidates.gap) - 1)


def in_words(candidates, history):
    return ["high"] * len(candidates.gap)


def too_deep(candidates, history):
    return np.zeros((len(candidates.gap), 2, 2))


@pytest.mark.parametrize("kind", ["features", "offer"])
@pytest.mark.parametrize(
    ("function", "fault"),
    [(not_a_number, "NaN"), (too_short, "shape"), (too_deep, "shape"), (in_words, ".*high")],
)
def test_a_faulty_function_stops_at_once_by_name(kind, function, fault, tmp_path):
    message = f"The {kind.rstrip('s')} test_own_functions:{function.__name__} returned {fault}"
    with pytest.raises(UserError, match=message):
        gymnasium.make(ID, dataset=DATA, **{kind: function})
    for agent in ("titer", "cluster"):
        with pytest.raises(UserError, match=message):
            tkgrl.fit(agent, DATA, out=tmp_path / "run", **{kind: function})
    assert not (tmp_path / "run").exists()


def test_a_feature_whose_width_changes_or_is_too_great_is_refused():
    def fickle(candidates, history):
        return np.zeros((len(candidates.gap), 1 + candidates.hop.max()))

    with pytest.raises(UserError, match=r"always give 1 number.*fickle gave 2"):
        played(features=fickle)
    with pytest.raises(UserError, match="129 numbers for each action; the limit is 128"):
        played(features=lambda candidates, history: np.zeros((len(candidates.gap), 129)))
    with pytest.raises(UserError, match="Did you mean 'pair-counts'"):
        played(features="pair-count")


def test_any_answer_pays_for_each_entity_that_is_true_at_that_time():
    envs = gymnasium.make_vec(ID, 500, dataset=DATA, split="test", hops=1, reward="any-answer")
    observation, _ = envs.reset(seed=0)
    ended, paid, _, _, info = envs.step(np.random.default_rng(0).integers(observation["mask"].sum(axis=1)))
    ends = zip(ended["query"].tolist(), ended["position"][:, 0].tolist(), strict=True)
    assert paid.tolist() == [(s, r, end, t) in EDGES for (s, r, t), end in ends]
    assert paid.sum() > info["is_success"].sum() > 0
