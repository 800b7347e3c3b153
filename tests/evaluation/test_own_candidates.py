"""Ranking among candidates of one's own, against a recount from the scores."""

import json

import numpy as np
import pytest
from support.graphs import dataset_of, edges_of, random_facts
from support.sheets import saved

import tkgrl

HEADER = ("subject", "relation", "object", "time", "side", "candidate")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tkgrl.fit(
        "recurrency", dataset_of(random_facts(0)), out=tmp_path_factory.mktemp("run"), progress=False
    )


def recount(run, candidates_of):
    asked, ranks = edges_of(run.dataset.test), []
    for (s, r, o, t), scores in zip(asked, run.score([[s, r, t] for s, r, _, t in asked]), strict=True):
        rivals = scores[[e for e in set(candidates_of(s, o)) if (s, r, e, t) not in asked]]
        ranks.append(1 + (rivals > scores[o]).sum() + (rivals == scores[o]).sum() / 2)
    return np.mean(1 / np.array(ranks))


def near(given, answer):
    return [given, answer, (answer + 1) % 12, (answer + 5) % 12]


def rows_for(run):
    return [
        (f"e{s}", f"r{r}", f"e{o}", t, side, f"e{candidate}")
        for s, r, o, t in run.dataset.test.tolist()
        for side, ends in (("object", (s, o)), ("subject", (o, s)))
        for candidate in near(*ends)
    ]


def test_one_list_serves_all_queries(run, tmp_path, cli):
    file = saved(tmp_path / "names.csv", [("e1",), ("e4",), ("e7",), ("e4",)])
    result = json.loads(cli("evaluate", run.path, "--candidates", file, "--json")[1])
    assert result["test"]["mrr"] == pytest.approx(recount(run, lambda *_: [1, 4, 7]))
    assert result["protocol"] == run.evaluate(candidates=["e7", "e1", "e4"])["protocol"]
    assert result["protocol"] != run.evaluate(candidates=["e7", "e1", "e5"])["protocol"]
    assert run.evaluate(candidates=list(run.dataset.entities))["test"] == run.evaluate()["test"]


def test_each_query_may_have_its_own_and_is_not_compared_with_other_protocols(run, tmp_path, refused):
    file, ranks = saved(tmp_path / "lists.csv", [HEADER, *rows_for(run)[::-1]]), tmp_path / "ranks.csv"
    assert run.evaluate(candidates=file, per_query=ranks)["test"]["mrr"] == pytest.approx(recount(run, near))
    assert "own candidates" in refused("compare", run.path, ranks)


def test_bad_lists_are_refused(run, tmp_path, refused):
    rows = rows_for(run)
    for content, message in (
        ([HEADER, *(row for row in rows if row[4] == "object")], "lacks"),
        ([HEADER, *rows, (*rows[0][:3], 2, *rows[0][4:])], "has no such query"),
        ([HEADER, (*rows[0][:5], "nobody")], "line 2: Unknown entity 'nobody'"),
        ([HEADER[1:], *(row[1:] for row in rows)], "has no column 'subject'"),
        ([("e1",), ("nobody",)], "Unknown entity 'nobody'"),
    ):
        assert message in refused("evaluate", run.path, "--candidates", saved(tmp_path / "bad.csv", content))
