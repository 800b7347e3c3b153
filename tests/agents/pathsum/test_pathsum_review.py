"""The review: what it may change, what it reads and what it learns from."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.graphs import dataset_of, edges_of, names, random_facts

import tkgrl
from tkgrl._utils.arrays import owners
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.nearness import nearness
from tkgrl.agents.pathsum.phases import _shuffled_runs
from tkgrl.agents.pathsum.review import Labels, top_answers
from tkgrl.agents.pathsum.review_examples import gather_examples, thinned
from tkgrl.data.graph.history import History

FACTS = random_facts(0, count=60, entities=11)
EDGES = set(edges_of(FACTS))
HISTORY = History.of(FACTS, 12, 3)
QUERIES = np.array([[0, 0, 20], [3, 4, 20], [5, 2, 9], [11, 0, 15]])


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = PathSum(PathSumConfig(review_candidates=6), names()).eval()
    model.time_scales.fit(FACTS)
    model.policy.leads.copy_(torch.tensor([1, 5, 0, 4, 4, 2]))
    model.review.trained.fill_(True)
    return model


@torch.no_grad()
def test_it_moves_probability_only_among_the_top_seen_answers(model):
    choices = model.choices(HISTORY, QUERIES)
    before, after = choices.distribution(), np.exp(model.score(HISTORY, QUERIES))
    moved = ~np.isclose(before, after, rtol=1e-5, atol=0)
    np.testing.assert_allclose(after.sum(axis=1), 1, rtol=1e-5)
    assert moved.any(axis=1).all()
    assert not moved[:, 11].any()
    assert (before > np.sort(before, axis=1)[:, [-7]])[moved].all()


@torch.no_grad()
def test_answers_that_tie_at_the_edge_are_all_left_out(model):
    shares = np.array([[0.3, 0.1, 0.1, 0.2, 0.1, *[0.2 / 7] * 7]], dtype=np.float32)
    choices = model.choices(HISTORY, QUERIES[:1])
    listed = [sorted(top_answers(choices, shares, size)[1]) for size in (2, 3, 4, 5)]
    assert listed == [[0, 3], [0, 3], [0, 3], [0, 1, 2, 3, 4]]


def test_a_batch_of_examples_is_a_few_runs_of_neighbours_and_an_epoch_has_each_once():
    order = _shuffled_runs(1003, 5, np.random.default_rng(0))
    assert sorted(order) == list(range(1003))
    assert 30 < np.count_nonzero(np.diff(order) != 1) < 45


def test_the_loss_is_the_likelihood_given_that_some_candidate_answers(model, monkeypatch):
    chances = torch.tensor([0.5, 0.2, 0.1, 0.9, 0.4])
    monkeypatch.setattr(model.review, "forward", lambda *_: chances.logit())
    monkeypatch.setattr(model.review, "_bound", 0)
    labels = Labels(np.array([True, True, False, False, True]), None, np.ones(5))
    loss = model.review.loss(SimpleNamespace(offsets=np.array([0, 3, 5])), labels)
    likelihood = (0.5 * 0.2 * 0.9) / (1 - 0.5 * 0.8 * 0.9) * (0.1 * 0.4) / (1 - 0.1 * 0.6)
    assert loss.item() == pytest.approx(-np.log(likelihood) / 3, rel=1e-5)


def test_a_rival_that_stands_for_three_counts_as_three_like_it(model, monkeypatch):
    logits, shares = torch.tensor([0.3, -1.0, -2.0]), np.array([0.3, 0.4, 0.05])
    monkeypatch.setattr(model.review, "forward", lambda inputs: logits[inputs.rows])

    def loss(rows, stands_for):
        inputs = SimpleNamespace(offsets=np.array([0, len(rows)]), rows=rows)
        return model.review.loss(inputs, Labels(np.array(rows) == 0, shares[rows], stands_for)).item()

    assert loss([0, 1, 2], np.array([1.0, 1, 3])) == pytest.approx(loss([0, 1, 2, 2, 2], np.ones(5)))


def test_training_keeps_the_answers_the_four_strongest_rivals_and_one_in_five_of_the_others():
    # The first query has an answer in the ninth place. The second has too few rivals to thin.
    places = np.array([*np.random.default_rng(0).permutation(13), 0, 1, 2])
    stands_for = thinned(np.array([0, 13, 16]), 0.5**places, places == 8)
    assert stands_for[np.argsort(places[:13])].tolist() == [1, 1, 1, 1, 0, 0, 5, 0, 1, 0, 0, 3, 0]
    assert stands_for[13:].tolist() == [1, 1, 1]


@pytest.mark.slow
def test_the_factor_is_the_change_from_the_pure_policy(trained, tmp_path):
    reviewed = trained("pathsum")
    pure = tkgrl.fit("pathsum", reviewed.dataset, out=tmp_path, epochs=2, review=False)
    before = {answer.entity: answer for answer in pure.explain("Alderbay", "Pay", top=120).answers}
    assert [answer.factor for answer in before.values()] == pytest.approx([1] * 120, rel=1e-4)
    answers = reviewed.explain("Alderbay", "Pay").answers
    assert max(abs(answer.factor - 1) for answer in answers) > 0.05
    for answer in answers:
        assert answer.probability == pytest.approx(
            answer.factor * before[answer.entity].probability, rel=1e-4
        )


@pytest.mark.parametrize("bound", [1.2, 2, 5])
@torch.no_grad()
def test_no_factor_passes_the_bound_however_sure_the_review_is(bound):
    torch.manual_seed(0)
    model = PathSum(PathSumConfig(review_candidates=6, review_bound=bound), names()).eval()
    model.review.trained.fill_(True)
    model.review.network.entity_out.weight.mul_(300)
    before, after = model.choices(HISTORY, QUERIES).distribution(), np.exp(model.score(HISTORY, QUERIES))
    np.testing.assert_allclose(after.sum(axis=1), 1, rtol=1e-5)
    assert 0.9 < np.abs(np.log(after / before)).max() / np.log(bound) < 1.0001


@pytest.mark.slow
def test_a_review_that_validates_worse_is_undone(demo, tmp_path, monkeypatch):
    def reverse(review, choices, shares):
        shares[:] = 1 - shares

    monkeypatch.setattr("tkgrl.agents.pathsum.review.Review.revise", reverse)
    data = replace(demo, train=demo.train[-800:])
    spoilt, pure = (
        tkgrl.fit(dataset=data, out=tmp_path / str(review), epochs=1, review=review)
        for review in (True, False)
    )
    assert not tkgrl.load_run(spoilt.path).model.review.trained
    assert spoilt.metrics["test"] == pure.metrics["test"]


@pytest.mark.slow
def test_training_resumes_exactly_within_the_review(tmp_path, monkeypatch):
    data, settings = dataset_of(random_facts(0)), {"epochs": 2, "progress": False}
    whole = tkgrl.fit(dataset=data, out=tmp_path / "whole", **settings)
    save = tkgrl.training.loop.save_checkpoint

    def save_then_stop(folder, at, *rest):
        save(folder, at, *rest)
        if (at.phase, at.epoch) == (2, 1):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tkgrl.training.loop.save_checkpoint", save_then_stop)
        tkgrl.fit(dataset=data, out=tmp_path / "broken", **settings)
    resumed = tkgrl.fit(out=tmp_path / "broken", resume=True, progress=False)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


@torch.no_grad()
def test_lessons_mark_exactly_the_answers_of_the_querys_own_step(model):
    queries = np.array(sorted({(s, q, t) for s, q, _, t in EDGES}))
    traces = model.choices(HISTORY, QUERIES).traces
    examples = gather_examples(
        model.policy, traces, model.time_scales.asked(HISTORY, queries, 2), queries[:, 2], 6
    )
    asked = examples.shortlist.asked.take(owners(examples.shortlist.offsets))
    candidates = zip(asked.subject, asked.relation, examples.shortlist.entity, asked.now, strict=True)
    assert examples.labels.is_answer.tolist() == [candidate in EDGES for candidate in candidates]
    assert examples.labels.is_answer.sum() > 20
    assert (asked.before <= asked.now - 2).all()


def dense_nearness(model, subject, relation, step):
    """[entities, 5, 8]: what `neighbours` describes, by whole matrices."""
    rates = np.append(1 / model.time_scales.constants.numpy(), 0)[[1, 3, 5]]
    present = max((t + 1 for *_, t in EDGES if t < step), default=0)
    counts = np.zeros((6, 12, 12, 3))
    for s, q, e, t in EDGES:
        counts[q, s, e] += (t < step) * np.exp(-(present - 1 - t) * rates)

    def log(count):  # Linear between powers of two.
        return np.interp(1 + count, 2.0 ** np.arange(30), np.arange(30))

    fast, medium, plain = np.moveaxis(log(counts.sum(axis=0)), 2, 0)
    named = log(counts[..., 1]) + 0.3 * log(counts[..., 2])
    damp = np.maximum(counts[..., 2].sum(axis=(0, 2)), 1) ** -0.5
    ways = [tie[subject] * damp for tie in (fast, medium, plain, named[relation])] + [
        plain[subject] * damp**2
    ]
    alike, by_recent, by_answers = ((ways[i] @ plain) * damp * (np.arange(12) != subject) for i in (2, 1, 3))
    ways = np.stack([*ways, alike**2, by_recent, by_answers], axis=1)
    ties = [fast, medium, plain, named[relation].T, named[int(model.policy.leads[0, relation])].T]
    return log(1000 * np.stack(ties, axis=1) @ (ways / (ways.sum(axis=0) + 1e-3)))


@torch.no_grad()
def test_nearness_is_that_of_whole_matrices(model):
    seen, choices = np.arange(11), model.choices(HISTORY, QUERIES)
    ours = nearness(choices, 11 * np.arange(len(QUERIES) + 1), np.tile(seen, len(QUERIES)))
    expected = np.concatenate([dense_nearness(model, *query)[seen] for query in QUERIES])
    assert (expected.std(axis=0) > 0.5).all()
    np.testing.assert_allclose(ours.reshape(expected.shape), expected, atol=1e-3)
