"""Per-query files, breakdowns, labels, and comparisons with results from outside."""

import json
import shutil
from functools import partial

import duckdb
import gymnasium
import numpy as np
import pandas
import pytest
from released.write_runs import SMALL, events
from support.folders import STORED

import tkgrl
from tkgrl import UserError
from tkgrl.comparison.tables import comparison_text

pytestmark = pytest.mark.filterwarnings("ignore:The history is")

ODD = {"Ash": '=Ash, "A"', "Birch": "007", "sues": "NA"}
ROWS = [
    (ODD.get(s, s), ODD.get(r, r), ODD.get(o, o), day.replace("03-3", "04-1")) for s, r, o, day in events()
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = tkgrl.load_dataset(ROWS, missing="none")
    return tkgrl.fit("cygnet", data, out=tmp_path_factory.mktemp("run"), progress=False, **SMALL["cygnet"])


@pytest.fixture
def table(run, tmp_path):
    run.evaluate(per_query=tmp_path / "ours.parquet")
    return read(tmp_path / "ours.parquet")


def read(file):
    return duckdb.read_parquet(str(file)).df()


@pytest.mark.slow
def test_each_row_has_the_rank_and_probability_that_predict_gives(run, table):
    assert len(table) == run.metrics["test"]["queries"]
    assert (1 / table["rank"]).mean() == pytest.approx(run.metrics["test"]["mrr"])
    for row in table[::5].to_dict("records"):
        given = "subject" if row["side"] == "object" else "object"
        answers = run.predict(relation=row["relation"], time=row["time"], **{given: row[given]}).answers
        assert {answer.entity: answer.probability for answer in answers}[row[row["side"]]] == pytest.approx(
            row["probability"], rel=1e-4
        )


@pytest.mark.parametrize("name", ["relation", "time", "interpolation", "one-shot"])
def test_every_task_has_per_query_results(name, tmp_path):
    run = tkgrl.load_run(STORED / "format-1" / name)
    result = run.evaluate(by="repeated", per_query=tmp_path / "ranks.parquet")["test"]
    table = read(tmp_path / "ranks.parquet")
    assert result.pop("by")
    assert result == run.evaluate()["test"]
    assert (1 / table["rank"]).mean() == pytest.approx(result["mrr"])
    assert table.probability.between(0, 1).all()


@pytest.mark.slow
def test_breakdowns_agree_with_grouping_the_file(run, table, cli):
    status, output, _ = cli("evaluate", run.path, "--by", "month", "relation", "--by", "repeated", "--json")
    groups = {
        "month": table.time.str[:7],
        "relation": table.relation,
        "repeated": table.repeated.map({True: "repeated", False: "new"}),
    }
    for by, parts in json.loads(output)["test"]["by"].items():
        expected = (1 / table["rank"]).groupby(groups.pop(by)).mean().to_dict()
        assert len(expected) > 1
        assert {part["part"]: part["mrr"] for part in parts} == pytest.approx(expected)
    assert status == 0
    assert not groups
    assert "\nMonth\n  2024-03 " in cli("evaluate", run.path, "--by=month")[1]


@pytest.mark.slow
def test_only_a_per_query_file_is_replaced(run, tmp_path, refused):
    (mine := tmp_path / "events.csv").write_text("subject,relation,object,time\na,b,c,1\n")
    assert "not replaced" in refused("evaluate", run.path, "--per-query", mine)
    assert "must end in" in refused("evaluate", run.path, "--per-query", tmp_path / "ranks.txt")
    for _ in range(2):
        run.evaluate(per_query=tmp_path / "ranks.csv")
    assert "\n\"'=Ash" in (tmp_path / "ranks.csv").read_text()
    assert mine.read_text().endswith("c,1\n")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_runs_own_file_ties_with_it(suffix, run, tmp_path):
    run.evaluate(per_query=(file := tmp_path / f"ranks.{suffix}"))
    rows = {row["model"]: row for row in tkgrl.compare_runs([run, file], baseline=False)["rows"]}
    assert rows["ranks"]["leads"]["cygnet"] == {"mrr": 0, "interval": [0, 0]}
    assert "protocol_assumed" not in rows["ranks"]


@pytest.mark.slow
def test_another_programs_files_are_paired_by_query_whatever_their_order(run, table, tmp_path, cli):
    theirs = table[["side", "rank", "time", "object", "relation", "subject"]].rename(columns=str.title)
    for seed in range(2):
        worse = theirs.assign(Rank=np.minimum(theirs.Rank + seed, 8)).sample(frac=1, random_state=seed)
        worse.to_csv(tmp_path / f"{seed}.csv", index=False, sep=";,"[seed], encoding="utf-8-sig")
    files = (tmp_path / "0.csv", tmp_path / "1.csv")
    comparison = tkgrl.compare_runs([run, *files], names=["Ours", "Theirs", "Theirs"], against="Ours")
    [row] = (row for row in comparison["rows"] if row["model"] == "Theirs")
    expected = (1 / table["rank"] + 1 / np.minimum(table["rank"] + 1, 8)).mean() / 2
    assert (row["seeds"], row["mrr"]) == (2, pytest.approx(expected))
    assert row["leads"]["Ours"]["interval"][1] < 0
    assert "Theirs does not state its protocol" in comparison_text(comparison)
    pandas.DataFrame(ROWS, columns=["subject", "relation", "object", "time"]).to_csv(
        tmp_path / "all.csv", index=False
    )
    assert "--dataset" in cli("compare", *files)[2]
    assert (
        cli("compare", *files, "--dataset", tmp_path / "all.csv", "--missing=none", "--names", "A,B")[0] == 0
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda table: table[1:], "lacks 1 of the"),
        (lambda table: pandas.concat([table, table[:1]]), "less often"),
        (lambda table: table.assign(rank=table["rank"] - 1), "best rank is 1"),
        (lambda table: table.assign(rank=np.nan), "is no number"),
        (lambda table: table.drop(columns="side"), "no column 'side'"),
        (lambda table: table.assign(filter="raw"), "filter 'raw'"),
        (lambda table: table.assign(subject="Nobody"), "(row 1|line 2): Unknown entity"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(change, words, run, table, tmp_path):
    change(table).to_csv(tmp_path / "theirs.csv", index=False)
    with pytest.raises(UserError, match=words):
        tkgrl.compare_runs([run, tmp_path / "theirs.csv"])


def prefer_recent(observation):
    return -np.log1p(observation["actions"][:, :, 2])


@pytest.mark.slow
def test_an_outside_policy_is_compared_from_its_result_or_its_file(run, tmp_path):
    env = gymnasium.make("tkgrl/TemporalWalk-v0", dataset=run.dataset, hops=1)
    result = tkgrl.evaluate_policy(prefer_recent, env, per_query=tmp_path / "file.csv")
    rows = {row["model"]: row for row in tkgrl.compare_runs([run, result, tmp_path / "file.csv"])["rows"]}
    assert (
        rows["prefer_recent"]["mrr"] == rows["file"]["mrr"] == json.loads(json.dumps(result))["test"]["mrr"]
    )
    assert rows["prefer_recent"]["leads"]["cygnet"]["interval"]
    assert len(tkgrl.compare_runs(result)["rows"]) == 2
    with pytest.raises(UserError, match="split 'test', not 'valid'"):
        tkgrl.compare_runs([run, result], split="valid")
    with pytest.raises(UserError, match="Metrics alone"):
        tkgrl.compare_runs([run.evaluate()])


@pytest.mark.slow
def test_labels_name_the_config_and_tell_our_settings_from_the_papers(tmp_path):
    fit = partial(tkgrl.fit, dataset=events(), epochs=0, progress=False, baselines=False)
    (tmp_path / "narrow.toml").write_text('agent = "titer"\nbeam = 3\nhops = 1\n')
    runs = [
        fit("titer", out=tmp_path / "ours"),
        fit(config="titer-paper", out=tmp_path / "paper"),
        fit("titer", algorithm="ppo", out=tmp_path / "ppo"),
        fit(config=tmp_path / "narrow.toml", out=tmp_path / "narrow"),
    ]

    def labels(*given, **named):
        rows = tkgrl.compare_runs(given, baseline=False, **named)["rows"]
        return [row["label"] for row in sorted(rows, key=lambda row: row["runs"])]

    assert labels(*runs[:2]) == ["titer, tkgrl's settings", "titer-paper (epochs=0)"]
    assert labels(runs[1], against="titer") == ["titer-paper (epochs=0)"]
    assert labels(runs[0], runs[2]) == [
        f"titer (algorithm={name}), tkgrl's settings" for name in ("log-reward", "ppo")
    ]
    assert labels(runs[0], runs[3])[0] == "titer (narrow), tkgrl's settings"
    assert labels(*runs[:2], names=["A", "B"]) == ["A", "B"]

    older = shutil.copytree(
        runs[1].path, tmp_path / "older"
    )  # As in a run that did not record its config's name.
    (older / "run.json").write_text((older / "run.json").read_text().replace('"titer-paper"', "null"))
    assert labels(older) == ["titer-paper (epochs=0)"]
    for names, words in ((["A"], "1 name"), (["A", "A"], "differ in more than their seed")):
        with pytest.raises(UserError, match=words):
            labels(*runs[:2], names=names)
