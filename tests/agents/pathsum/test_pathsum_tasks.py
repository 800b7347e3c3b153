"""PathSum's relation and one-shot tasks, and their paths."""

import json

import numpy as np
import pytest
from support.graphs import dataset_of

import tkgrl
from tkgrl.data.graph.history import History

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


def test_a_planted_sequel_is_learned_and_cited():
    """Each pair has the relations 0, 1 and 2 in turn, and is then done."""
    rng = np.random.default_rng(0)
    pairs = np.unique(rng.integers([40, 40], size=(400, 2)) + np.array([0, 40]), axis=0)
    starts = rng.integers(100, size=len(pairs))
    facts = [(s, r, o, t + 2 * r) for (s, o), t in zip(pairs, starts, strict=True) for r in range(3)]
    untrained = tkgrl.without_training(dataset_of(facts, 80, 90, entities=80))
    (subject, object_), start = pairs[starts.argmax()], int(starts.max())
    forecast = untrained.explain(f"e{subject}", object=f"e{object_}", time=start + 2, paths=9)
    best = forecast.answers[0]
    [step] = best.paths[0].steps
    assert best.relation == "r1"
    assert best.probability > 0.75
    assert step.kind == "sequel"
    assert [(fact.relation, fact.time) for fact in step.facts] == [("r0", start)]
    for answer in forecast.answers:
        assert answer.factor == pytest.approx(1, rel=1e-4)
        assert sum(path.probability for path in answer.paths) == pytest.approx(answer.probability, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("day", [0, 1, 30, 150])
def test_neither_task_sees_later_facts_or_other_queries(day, trained, demo):
    model, facts = trained("pathsum").model, demo.facts
    whole, cut = (History.of(own, 120, 9).until(day) for own in (facts, facts[facts[:, 3] < day]))
    pairs = facts[facts[:, 3] == day][:6, [0, 2, 3]]
    examples = facts[: len(pairs), [0, 2, 3]]
    for method, given in (("score_relations", [pairs]), ("score_like", [pairs[:, ::2], examples])):
        expected = model.checked_extra(method, cut, *given)
        np.testing.assert_allclose(model.checked_extra(method, whole, *given), expected, atol=1e-4)
        alone = model.checked_extra(method, whole, *(own[-1:] for own in given))
        np.testing.assert_allclose(alone, expected[-1:], atol=1e-4)
        np.testing.assert_allclose(np.exp(expected).sum(axis=1), 1, atol=1e-4)


@pytest.mark.slow
def test_the_relation_task_beats_chance_and_every_format_shows_it(trained, cli):
    run = trained("pathsum")
    assert run.evaluate(task="relation")["test"]["mrr"] > 0.4  # Chance is 0.19.
    best = run.predict("Alderbay", object="Dunbay").answers[0].relation
    for form in ("table", "json", "csv", "html"):
        assert best in cli("explain", run.path, "--subject=Alderbay", "--object=Dunbay", "--format", form)[1]
    assert set(run.explain("Alderbay", object="Dunbay").to_networkx()) >= {"Alderbay", "Dunbay"}


@pytest.mark.slow
def test_one_shot_trains_on_the_background_and_gives_paths(demo, tmp_path, cli):
    settings = {"most_facts": 900, "assignment": 1, "epochs": 1, "review": False, "epoch_queries": 500}
    run = tkgrl.fit(dataset=demo, task="one-shot", out=tmp_path, progress=False, **settings)
    assert run.metrics["protocol"]["assignment"] == 1
    assert run.metrics["test"]["mrr"] > 0.1  # Chance is 0.04.
    assert set((run.model.policy.statistics.asked[:, 1] % 9).tolist()) == {4, 5, 6}
    asked = (
        run.path,
        "--subject=Alderbay",
        "--support",
        "Dunbay",
        "Birchbay",
        "2024-06-01",
        "--top=3",
        "--json",
    )
    predicted, explained = (json.loads(cli(verb, *asked)[1])["answers"] for verb in ("predict", "explain"))
    for plain, answer in zip(predicted, explained, strict=True):
        assert plain.items() < answer.items()
        assert answer["factor"] == pytest.approx(1, rel=1e-3)
        assert answer["paths"]
        assert all(path["steps"][-1]["to"] == answer["entity"] for path in answer["paths"])
