"""The API and the explorer, on a real server at a free port of this machine."""

import json
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from support.browser import FITS, MARKUP, MISFITS
from support.raids import DAYS, DOCK, HEADER, MILL, RAIDS, REDS
from support.serving import call, serving
from support.sheets import saved

import tkgrl
from tkgrl._utils.errors import printable

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

ROWS = RAIDS + [(REDS, "raid", MARKUP, day) for day in DAYS[::7]]
ASKED = {"subject": REDS, "relation": "raid"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, given = tmp_path_factory.mktemp("served"), {"epochs": 0, "progress": False, "baselines": False}
    return {name: tkgrl.fit(name, ROWS, out=folder / name, **given) for name in ("pathsum", "titer", "ftag")}


@pytest.fixture(scope="module")
def port(runs):
    with serving(runs) as port:
        yield port


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verb", "asked"),
    [
        ("explain", ASKED | {"paths": 2, "facts": "all", "time": DAYS[95]}),
        ("explain", ASKED | {"run": "titer", "answer": DOCK, "facts": 1}),
        ("predict", {"run": "ftag", "object": MILL, "relation": "raid", "new-only": True}),
        ("predict", ASKED | {"object": MILL, "when": True, "within": "1w"}),
        ("outlook", {"within": "3d", "top": 3, "paths": 1}),
    ],
)
def test_a_route_returns_its_commands_json(verb, asked, runs, port, cli):
    flags = [f"--{key}" + f"={own}" * (own is not True) for key, own in asked.items() if key != "run"]
    printed = cli(verb, runs[asked.get("run", "pathsum")].path, *flags, "--json")[1]
    assert call(port, f"/api/{verb}", **asked) == (200, json.loads(printed))


@pytest.mark.slow
def test_lists_go_in_a_body(runs, port):
    facts = call(port, "/api/explain", **ASKED)[1]["answers"][0]["paths"][0]["steps"][0]["facts"]
    expected = runs["pathsum"].what_if(without=facts).explain(**ASKED, among=[MILL, DOCK]).to_dict()
    lists = {"without": facts, "among": [MILL, DOCK]}
    assert (
        call(port, "/api/explain", lists, **ASKED)
        == call(port, "/api/explain", lists | ASKED)
        == (200, expected)
    )
    assert next(own["before"] > own["probability"] for own in expected["answers"] if own["entity"] == MILL)


@pytest.mark.slow
def test_refusals_name_their_cause(runs, port, tmp_path):
    file = str(saved(tmp_path / "names.csv", MILL))
    for status, words, body, asked in [
        (400, f"Did you mean {REDS!r}", None, {"subject": "Red (North)"}),
        (404, "Unknown run", None, {"run": str(runs["titer"].path)}),
        (400, "gives no evidence", None, {"run": "ftag"}),
        (422, "among", None, {"among": file}),
        (422, "among", {"among": file}, {}),
        (422, "without", {"without": [file]}, {}),
        (422, "top", None, {"top": 10**9}),
        (422, "at most 100", {"facts": "all"}, {"top": 99}),
        (414, "at most", None, {"subject": "x" * 20_000}),
    ]:
        found = call(port, "/api/explain", body, **ASKED | asked)
        assert found[0] == status, found
        assert words in found[1]["error"], found
    assert call(port, "/api/explain", headers={"Content-Length": "9999999"})[0] == 413
    hosts = {
        "localhost:80": 200,
        "[::1]:80": 200,
        "[::1]": 200,
        "other.example": 400,
        "localhost.example:80": 400,
    }
    assert {host: call(port, "/api/runs", headers={"Host": host})[0] for host in hosts} == hosts
    assert call(port, "/", **ASKED, strike="99-0-0-0")[0] == 400


@pytest.mark.slow
def test_the_documentation_needs_no_network(port):
    assert {"get", "post"} == call(port, "/openapi.json")[1]["paths"]["/api/explain"].keys()
    status, text = call(port, "/docs")
    assert status == 200
    assert "Facts to strike out" in text
    assert "://" not in text


@pytest.mark.slow
def test_clients_at_once_get_what_they_get_alone_while_an_outlook_is_fitted(runs, port, monkeypatch):
    fitting, may_end = threading.Event(), threading.Event()

    def slow_fit(*_):
        fitting.set()
        may_end.wait(100)
        raise tkgrl.UserError("It took long.")

    monkeypatch.setattr("tkgrl.forecasts.predictor.scorecard", slow_fit)
    questions = [ASKED | {"run": run, "time": day} for run in ("pathsum", "titer") for day in DAYS[80:96]]
    with ThreadPoolExecutor(17) as pool:
        outlook = pool.submit(call, port, "/api/outlook", run="titer")
        assert fitting.wait(60)
        together = list(pool.map(lambda asked: call(port, "/api/explain", **asked), questions))
        assert not outlook.done()
        may_end.set()
    for (_, found), asked in zip(together, questions, strict=True):
        assert found == runs[asked.pop("run")].explain(**asked).to_dict()


@pytest.mark.slow
def test_a_person_asks_looks_back_strikes_out_and_saves(port, page):
    page.goto(f"http://127.0.0.1:{port}/")
    page.get_by_label("Subject").press_sequentially("red")
    page.locator("#subject-names option:only-child").wait_for(state="attached")
    page.get_by_label("Subject").fill(page.locator("#subject-names option").get_attribute("value"))
    page.get_by_label("Relation").fill("raid")
    page.get_by_label("On", exact=True).fill(DAYS[96])
    page.keyboard.press("Enter")
    first = page.locator(".answer").first
    assert MILL in first.locator(".who:has(mark)").inner_text()
    assert f"What then happened: {MILL}" in page.inner_text("header")
    assert printable(MARKUP) in page.inner_text("main")
    assert not page.locator("main :is(img, script)").count()
    assert page.evaluate(MISFITS) == FITS

    first.get_by_role("link", name="Strike out").first.click()
    assert REDS in page.locator("del").inner_text()
    assert "was " in page.locator(".who").first.inner_text()
    page.get_by_text("More", exact=True).click()
    page.get_by_label("Beside").select_option("ftag")
    page.get_by_role("button", name="Ask").click()
    page.wait_for_selector(".beside")
    assert page.locator(".beside h2").all_inner_texts() == ["pathsum", "ftag"]
    view, text = page.url, page.inner_text("main")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save this page").click()
    offline = download.value.path().read_text(encoding="utf-8")
    assert "<del>" in offline
    assert not re.search("<(a|script|form)[ >]", offline)

    page.get_by_role("link", name=DAYS[92]).first.click()
    page.wait_for_url("**/history?*")
    assert page.inner_text("h1") == f"{REDS} and {MILL}"
    assert "48 fact(s)" in page.inner_text("header")
    assert page.evaluate(MISFITS) == FITS
    page.get_by_role("link", name="Towards whom next?").click()
    page.wait_for_selector(".answer")
    assert DAYS[96] in page.inner_text("header")
    page.goto(view)
    assert page.inner_text("main") == text


@pytest.mark.slow
def test_the_outlook_and_a_mistake_are_pages_too(port, page):
    page.goto(f"http://127.0.0.1:{port}/outlook")
    page.get_by_label("Within").fill("3d")
    page.keyboard.press("Enter")
    page.wait_for_selector(".event")
    assert MILL in page.inner_text("main")
    assert "earlier windows" in page.inner_text(".standing")
    assert page.evaluate(MISFITS) == FITS
    page.goto(f"http://127.0.0.1:{port}/?" + urlencode({"subject": "<b>Red", "relation": "raid"}))
    assert "Unknown entity '<b>Red'" in page.get_by_role("alert").inner_text()
    assert page.get_by_label("Subject").input_value() == "<b>Red"


@pytest.mark.slow
def test_the_command_serves_a_table_and_stops_cleanly(port, tmp_path, refused):
    table = saved(tmp_path / "raids.csv", [HEADER, *RAIDS])
    assert "another --port" in refused("serve", table, "--port", port)
    command = [sys.executable, "-m", "tkgrl.serve", table, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            own = int(re.search(r"http://127.0.0.1:([0-9]+)/", server.stdout.readline())[1])
            assert call(own, "/api/predict", **ASKED, run="raids.csv")[1]["answers"][0]["entity"] == MILL
        finally:
            server.send_signal(signal.SIGINT)
        assert not re.search("Traceback|no login", server.stderr.read())
