import json
import os
import subprocess
import sys
from dataclasses import replace
from datetime import date

import networkx
import pytest
from support.graphs import dataset_of, random_facts

import tkgrl
from tkgrl._utils.settings import build_config
from tkgrl.data.catalog import benchmarks
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.evaluation.tasks.base import task_named
from tkgrl.registry import forecaster_class, forecaster_name
from tkgrl.training.config_file import read_config, shipped_configs

QUERY = ("--subject", "Alderbay", "--relation", "Invite")


@pytest.fixture
def folder(trained):
    return trained("titer").path


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_flags_beat_the_file_and_the_file_beats_defaults(cli, tmp_path):
    text = (
        '\ufeffagent = "titer"\r\nepochs = 0\r\nbeam = 7\r\nmax-actions = 9\r\nshaping = true\r\njump = 0\r\n'
    )
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8", newline="")
    status, output, _ = cli("train", "--config", "mine.toml", "--beam", 5, "--no-shaping", "--json")
    run = tkgrl.load_run("runs/001")
    assert status == 0
    assert json.loads(output) == run.metrics
    assert set(run.metrics) == {
        "valid",
        "test",
        "agent",
        "protocol",
        "train_seconds",
        "baselines",
        "new_answers",
        "advice",
    }
    config = run.config
    assert (config.beam, config.max_actions, config.shaping, config.jump, config.hops) == (
        5,
        9,
        False,
        0.0,
        2,
    )


@pytest.mark.parametrize("name", shipped_configs())
def test_each_shipped_config_fits_its_agent(name):
    values = read_config(name)
    kind = forecaster_class(values.pop("agent"))
    dataset, task = values.pop("dataset", None), values.pop("task", "entity")
    task_named(task).check(kind)
    config = build_config(kind.config_class, values)
    assert name.startswith(forecaster_name(kind))
    assert config != kind.config_class() if "paper" in name or "plain" in name else dataset in benchmarks()


@pytest.mark.slow
def test_every_figure_carries_its_protocol(cli, folder, demo):
    flags = ("--split", "valid", "--filter", "raw", "--history", "multi-step")
    result, text = (
        json.loads(cli("evaluate", folder, *flags, "--json")[1]),
        cli("evaluate", folder, *flags)[1],
    )
    assert result["valid"]["queries"] == 2 * len(demo.valid)
    assert "test" not in result
    assert result["valid"]["mrr"] < tkgrl.load_run(folder).metrics["valid"]["mrr"]
    assert {"raw", "multi-step", demo.fingerprint} <= set(result["protocol"].values())
    for part in (
        f"{100 * result['valid']['mrr']:.2f}",
        "raw filter",
        "multi-step",
        demo.fingerprint,
        "synthetic",
    ):
        assert part in text


@pytest.mark.slow
def test_predict_takes_names_as_people_type_them(cli, folder):
    output = cli(
        "predict", folder, "--object", " ALDERBAY", "--relation", "sign_a treaty_with", "--top", 3, "--json"
    )[1]
    forecast = json.loads(output)
    assert forecast["query"] == {
        "subject": None,
        "relation": "Sign a treaty with",
        "object": "Alderbay",
        "time": "2024-07-19",
    }
    assert [set(answer) for answer in forecast["answers"]] == [{"entity", "probability"}] * 3


@pytest.mark.slow
@pytest.mark.parametrize("time", ["2031-03-25", "25/03/2031", "March 25, 2031", date(2031, 3, 25)])
def test_a_date_beyond_the_data_in_any_spelling(time, trained):
    with pytest.warns(tkgrl.DataWarning, match="2,441 days old"):
        assert trained("titer").predict("Alderbay", "Pay", time=time).query.time == "2031-03-25"


@pytest.mark.slow
def test_explain_finds_the_planted_two_hop_rule(trained):
    forecast = trained("titer").explain("Alderbay", "Invite", top=3, paths=1)  # The rule fits several ports.
    forecast = replace(
        forecast, answers=[answer for answer in forecast.answers if answer.entity == "Dungate"]
    )
    [path] = forecast.answers[0].paths
    assert [fact.relation for step in path.steps for fact in step.facts] == ["Consult", "Take advice from"]
    assert "2024-07-16  Alderbay --[Consult]--> Elmwick" in str(forecast)
    graph = forecast.to_networkx()
    assert networkx.shortest_path(graph, "Alderbay", "Dungate") == ["Alderbay", "Elmwick", "Dungate"]
    assert dict(graph.nodes(data="role")) == {"Alderbay": "query", "Elmwick": "other", "Dungate": "answer"}
    [edge] = graph["Alderbay"]["Elmwick"].values()
    assert edge == {
        "kind": "fact",
        "relation": "Consult",
        "time": "2024-07-16",
        "probability": path.probability,
    }


@pytest.mark.slow
def test_a_subject_without_facts_gets_a_warning(cli, folder):
    status, output, errors = cli("predict", folder, *QUERY, "--time", "2024-01-01", "--json")
    assert status == 0
    assert json.loads(output)["answers"]
    assert errors == "warning: 'Alderbay' has no facts before 2024-01-01, so this is a guess.\n"


@pytest.mark.slow
def test_names_survive_a_fresh_process_and_cannot_act_on_the_terminal(tmp_path):
    awkward = ["NA", "042", "Zoë\x1b[2J", "two\nlines", "[bold]x", "null", *"abcdef"]
    data = replace(dataset_of(random_facts(0)), entities=Vocabulary("entity", awkward))
    tkgrl.fit("recurrency", data, out="run", epochs=0, progress=False)
    command = [
        sys.executable,
        "-m",
        "tkgrl.explain",
        "run",
        "--subject",
        "042",
        "--relation",
        "r0",
        "--top",
        "12",
    ]
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "TKGRL_DATA": ""}
    text, printed = (subprocess.check_output(command + flags, env=environment) for flags in ([], ["--json"]))
    assert b"\x1b" not in text + printed
    assert rb"Zo\xeb\x1b[2J" in text
    assert rb"two\nlines" in text
    assert {answer["entity"] for answer in json.loads(printed)["answers"]} == set(awkward)


def test_describe(cli):
    summary = json.loads(cli("describe", "demo", "--json")[1])
    assert (summary["entities"], summary["from"], summary["step"]) == (120, "2024-01-01", "1 day")
    assert cli("describe", "demo")[1].startswith("demo (synthetic)")


@pytest.mark.parametrize("verb", ["train", "evaluate", "predict", "explain", "describe"])
def test_help(verb, cli, capsys):
    assert verb in cli("--help")[1]
    with pytest.raises(SystemExit, match="0"):
        cli(verb, "--help")
    assert capsys.readouterr().out.startswith(f"usage: tkgrl {verb}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train --agent titre", "Did you mean 'titer'?"),
        ("train --agent nowhere.at_all:Model", "Could not import"),
        ("train --agent json:JSONDecoder", "not a subclass"),
        ("train --agent ./model.py:Model", "package.module:name"),
        ("train --dataset icws14", "Did you mean 'icews14'?"),
        ("train --dataset no/such/folder", "no folder"),
        ("train --config titer_paper", "Did you mean 'titer-paper'?"),
        ("train --config missing.toml", "no config file"),
        ("train --epoch 3", "Did you mean --epochs?"),
        ("train --agent recurrency --beam 3", "Unknown flag '--beam'"),
        ("train --epochs many", "--epochs"),
        ("train --seed -1", "seed must be"),
        ("train --agent titer --beam 1000000000", "up to 10,000"),
        ("train --agent titer --learning-rate nan", "learning_rate must be"),
        ("train --resume", "no numbered run"),
        ("evaluate nowhere", "no file or folder nowhere"),
        ("evaluate RUN --filter filtered", "time-aware"),
        ("predict RUN --relation Pay", "either a subject or an object"),
        ("predict RUN --subject Aldrbay --relation Pay", "Did you mean 'Alderbay'"),
        ("predict RUN --subject Dunbay --relation treaty", "'Sign a treaty with'"),
        ("predict RUN --subject Dunbay --relation Ship grain to", "Put quotes"),
        ("predict RUN --subject Dunbay --relation Pay --time 03/04/2024", "day first or month first"),
        ("predict RUN --subject Dunbay --relation Pay --time 1999-01-01", "before the data"),
        ("predict RUN --subject Dunbay --relation Pay --top 0", "top must be"),
        ("explain RUN --subject Dunbay --relation Pay --paths 1000000", "paths must be"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(arguments, cause, refused, folder, tmp_path):
    assert cause in refused(*(folder if word == "RUN" else word for word in arguments.split()))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"epoks = 3", "Did you mean 'epochs'?"),
        (b"epochs: 3", "not TOML"),
        (b'epochs = "3"', "epochs must be a whole number"),
        (b"agent = 3", "agent must be text"),
        ("epochs = 3".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_config_file(content, cause, refused, tmp_path):
    (tmp_path / "bad.toml").write_bytes(content)
    assert cause in refused("train", "--config", "bad.toml")


@pytest.mark.slow
@pytest.mark.parametrize(
    "queries", [[[0, 0]], [[120, 0, 5]], [[0, 18, 5]], [[0, 0, -1]], [[0.5, 0, 5]], [0, 0, 5]]
)
def test_score_refuses_what_is_not_a_query(queries, trained):
    with pytest.raises(tkgrl.UserError, match="queries"):
        trained("recurrency").score(queries)


@pytest.mark.slow
def test_score_takes_no_queries_and_no_history(trained):
    assert trained("titer").score([]).shape == (0, 120)
    assert len(set(trained("titer").score([[0, 0, 5]], history=[])[0].tolist())) == 1
