"""Run folders that a release saved open whole, and answer as they did then."""

import shutil

import pytest
from released.write_runs import LATER_RUNS, LATER_UNFINISHED, RUNS, UNFINISHED, answers, evidence
from support.folders import STORED
from support.stored_runs import ANSWERS, FORMATS, assert_answers, contents

import tkgrl

EVIDENCE = ANSWERS["format-2/evidence"]


def stored(in_both, in_format_2):
    return [f"format-1/{name}" for name in in_both] + [f"format-2/{name}" for name in in_both | in_format_2]


FINISHED, STOPPED = stored(RUNS, LATER_RUNS), stored(UNFINISHED, LATER_UNFINISHED)

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")


@pytest.fixture
def copied(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED + STOPPED)
def test_it_answers_as_it_did_and_is_left_unchanged(name, copied):
    folder = copied(name)
    assert_answers(tkgrl.load_run(folder), ANSWERS[name])
    assert contents(folder) == contents(STORED / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_it_measures_as_it_did(name):
    run = tkgrl.load_run(STORED / name)
    measured = run.evaluate()
    assert measured["protocol"] == run.metrics["protocol"]
    assert measured["agent"] == run.metrics["agent"]
    assert measured["test"].keys() == run.metrics["test"].keys()
    assert measured["test"]["mrr"] == pytest.approx(run.metrics["test"]["mrr"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", STOPPED)
def test_an_unfinished_one_resumes_to_the_run_that_the_release_would_have_made(name, copied):
    resumed = tkgrl.fit(out=copied(name), resume=True, progress=False)
    for run in (resumed, tkgrl.load_run(resumed.path)):
        assert_answers(run, ANSWERS[f"{name}, resumed"], 1e-3)  # Processors round an epoch differently.


@pytest.mark.parametrize("name", EVIDENCE)
def test_it_cites_the_facts_and_cells_that_it_did(name):
    assert evidence(tkgrl.load_run(STORED / "format-2" / name)) == EVIDENCE[name]


def test_it_keeps_its_facts_as_they_were_read():
    assert {"#N/A", "\\N"} <= set(tkgrl.load_run(STORED / "format-2/missing-tokens").dataset.entities)


@pytest.mark.slow
@pytest.mark.parametrize("version", FORMATS)
def test_a_finished_one_can_be_refitted_and_be_a_critic(version, copied, tmp_path):
    refitted = tkgrl.fit(out=copied(f"{version}/titer"), resume=True, refit=True, progress=False)
    assert_answers(tkgrl.load_run(refitted.path), ANSWERS[f"{version}/refit"], 1e-3)
    given = {"critic": STORED / version / "reranked", "rerank": True, "epochs": 0, "progress": False}
    pair = tkgrl.fit("titer", refitted.dataset, out=tmp_path / "pair", **given)
    assert_answers(tkgrl.load_run(pair.path / "critic"), ANSWERS[f"{version}/reranked"])
    assert_answers(tkgrl.load_run(pair.path), answers(pair, ANSWERS[f"{version}/reranked"]))


@pytest.mark.parametrize("version", FORMATS)
def test_the_run_from_a_table_reads_newer_events_as_it_read_its_own(version, tmp_path):
    newer = tmp_path / "newer.csv"
    newer.write_text("day,who,whom,did\n02/04/2024,Ash,Birch,sues\n", encoding="utf-8")
    forecast = tkgrl.load_run(STORED / version / "table").with_events(newer).predict("Ash", "sues")
    assert (forecast.query.time, forecast.answers[0].entity) == ("2024-04-03", "Birch")
