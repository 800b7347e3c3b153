import numpy as np
import pytest
from support.graphs import dataset_of, edges_of, random_facts

from tkgrl import Dataset, UserError
from tkgrl.data.graph.history import History
from tkgrl.evaluation.baselines import baseline_metrics
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import Protocol
from tkgrl.evaluation.report import verdict_text
from tkgrl.evaluation.resampling import errors_by_step, margin
from tkgrl.evaluation.temperature import fit_temperatures

# Entity 0 answers with 1 in training, and with both 2 and 3 at the one test step.
SMALL = [[0, 0, 1, 0], [4, 0, 4, 14], [0, 0, 2, 17], [0, 0, 3, 17]]


def low_ids_first(history, queries):
    return np.tile(-np.arange(history.num_entities, dtype=float), (len(queries), 1))


def tied_scores(facts, query):
    """Depends on the visible facts and the query, with many ties and some minus infinities."""
    scores = np.random.default_rng([len(facts), *query]).integers(0, 5, 12).astype(float)
    return np.where(scores > 0, scores, -np.inf)


def tied_scorer(history, queries):
    return np.stack([tied_scores(history.facts(), query) for query in queries])


@pytest.mark.parametrize(("filter", "ranks"), [("raw", [3, 4]), ("time-aware", [3, 3]), ("static", [2, 2])])
def test_hand_worked_filters(filter, ranks):
    evaluator = Evaluator(dataset_of(SMALL), "test", Protocol(filter))
    assert evaluator.ranks(low_ids_first).mean.tolist() == [*ranks, 1, 1]


def test_the_same_triple_on_another_date_leaves_the_default_filter_unchanged():
    ranks = Evaluator(dataset_of([*SMALL, [0, 0, 1, 18]]), "test").ranks(low_ids_first)
    assert ranks.mean[:2].tolist() == [3, 3]


def test_hand_worked_metrics():
    metrics = Evaluator(dataset_of([*SMALL, [0, 0, 1, 18]]), "test").metrics(low_ids_first)
    assert metrics["object"] == pytest.approx(
        {"mrr": 7 / 18, "hits@1": 0, "hits@3": 1, "hits@10": 1, "queries": 3}
    )
    assert (metrics["subject"]["mrr"], metrics["queries"], metrics["hits@1"]) == (1, 6, 0.5)
    assert (metrics["unseen"]["queries"], metrics["seen"]["mrr"]) == (4, 0.75)


@pytest.mark.parametrize("history", ["single-step", "multi-step"])
@pytest.mark.parametrize("filter", ["raw", "time-aware", "static"])
@pytest.mark.parametrize(("split", "batch_size"), [("valid", None), ("test", 1), ("test", 5)])
def test_ranks_match_a_slow_oracle(split, batch_size, filter, history):
    data = dataset_of(random_facts(3, count=900))
    true, expected = set(edges_of(data.facts)), []
    for subject, relation, answer, step in edges_of(data.split(split)):
        cutoff = step if history == "single-step" else data.split(split)[0, 3]
        scores = tied_scores(data.facts[data.facts[:, 3] < cutoff], (subject, relation, step))
        times = {"raw": [], "time-aware": [step], "static": range(20)}[filter]
        rivals = [
            scores[entity]
            for entity in range(12)
            if entity != answer and not any((subject, relation, entity, time) in true for time in times)
        ]
        expected.append(1 + sum((rival > scores[answer]) + (rival == scores[answer]) / 2 for rival in rivals))
    ranks = Evaluator(data, split, Protocol(filter, history)).ranks(tied_scorer, batch_size)
    assert ranks.mean.tolist() == expected


def test_metrics_match_tgb():
    tgb = pytest.importorskip("tgb.linkproppred.evaluate").Evaluator("tkgl-icews")
    data, theirs = dataset_of(random_facts(4)), []
    edges = edges_of(data.test)
    for subject, relation, answer, step in edges:
        scores = tied_scores(data.facts[data.facts[:, 3] < step], (subject, relation, step))
        negatives = [entity for entity in range(12) if (subject, relation, entity, step) not in edges]
        given = {"y_pred_pos": scores[[answer]], "y_pred_neg": scores[negatives], "eval_metric": ["mrr"]}
        theirs.append(tgb.eval(given))
    ours = Evaluator(data, "test").metrics(tied_scorer)
    for name in ("mrr", "hits@10"):
        assert ours[name] == pytest.approx(np.mean([result[name] for result in theirs]), abs=1e-6)


@pytest.mark.parametrize("value", [0.0, -np.inf])
@pytest.mark.parametrize("batch_size", [1, 64])
def test_a_constant_scorer_lands_at_chance(value, batch_size):
    evaluator = Evaluator(dataset_of(random_facts(0)), "test", Protocol("raw"))
    ranks = evaluator.ranks(lambda history, queries: np.full((len(queries), 12), value), batch_size)
    assert (set(ranks.best), set(ranks.mean), set(ranks.worst)) == ({1}, {6.5}, {12})


@pytest.mark.parametrize("entity", [2, 11])
def test_a_nan_score_is_an_error_for_the_answer_or_a_rival(entity):
    def scorer(history, queries):
        return np.where(np.arange(12) == entity, np.nan, low_ids_first(history, queries))

    with pytest.raises(UserError, match="NaN"):
        Evaluator(dataset_of(SMALL), "test").ranks(scorer)


def test_splits_that_overlap_in_time_are_refused():
    data = dataset_of(SMALL)
    with pytest.raises(UserError, match="overlap in time"):
        Evaluator(
            Dataset("mixed", data.entities, data.relations, data.timeline, data.test, data.valid, data.train),
            "test",
        )


def test_the_fitted_temperature_is_the_one_that_drew_the_answers():
    chances = np.exp(-np.arange(12) / 2.5)
    asked = np.zeros((20_000, 4), dtype=int)
    asked[:, 2] = np.random.default_rng(0).choice(12, len(asked), p=chances / chances.sum())
    temperature, _ = fit_temperatures(low_ids_first, History.of(asked[:0], 12, 3), asked)
    assert temperature == pytest.approx(2.5, rel=0.03)


def test_the_error_of_a_mean_counts_steps_and_not_rows():
    """Half of 100 steps have the mean 0 and half 1, so the error is 0.5 / 10, however many rows each has."""
    steps = np.arange(100).repeat(20)
    assert errors_by_step((steps % 2)[None], steps) == pytest.approx([0.05], rel=0.03)
    assert errors_by_step(np.array([[0.0, 1.0]]), np.array([7, 7])) == [None]


@pytest.mark.parametrize(("steps", "t"), [(2, 12.706), (3, 4.303), (11, 2.228), (10**7, 1.96)])
def test_a_margin_follows_the_published_table_of_students_t(steps, t):
    assert margin(1, steps) == pytest.approx(t, rel=0.002)


@pytest.mark.parametrize("count", [2, 3, 10])
def test_a_margin_holds_the_true_mean_95_times_in_100_however_few_the_steps(count):
    rng, steps = np.random.default_rng(0), np.arange(count).repeat(20)
    samples = rng.normal(size=(1000, count))[:, steps] + rng.normal(size=(1000, len(steps)))
    margins = margin(1, count) * np.array(errors_by_step(samples, steps))
    assert np.mean(np.abs(samples.mean(axis=1)) < margins) == pytest.approx(0.95, abs=0.02)


def test_repeated_rows_leave_the_margin_of_a_verdict_as_it_is():
    def margins(copies):
        tester = Evaluator(dataset_of(random_facts(0).repeat(copies, axis=0), 8, 10), "test")
        baselines = baseline_metrics(tester.ranks(low_ids_first), tester)
        return [baseline["lead_error"] for baseline in baselines.values()]

    assert margins(20) == pytest.approx(margins(1), rel=0.01)


@pytest.mark.parametrize(
    ("steps", "error", "words"),
    [
        (1, None, "too few to tell"),
        (2, 0.01, "take 12.7, which could be chance"),
        (6, 0.01, "take 2.6."),
        (40, 0.01, "take 2.0."),
    ],
)
def test_fewer_steps_widen_the_margin_of_a_verdict(steps, error, words):
    row = {"mrr": 0.3, "hits@1": 0.2, "hits@3": 0.3, "hits@10": 0.5, "queries": 600}
    baselines = {"recurrency": row | {"lead": 0.1, "lead_error": error, "steps": steps}}
    assert words in verdict_text({"agent": "titer", "test": row, "baselines": baselines}).replace("\n", " ")
