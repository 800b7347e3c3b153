"""The API and its guards, on a real server at a free port of this machine."""

import json
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest
from support.raids import DAYS, DOCK, HEADER, MILL, RAIDS, REDS
from support.serving import ASKED, asking, call, serving
from support.sheets import saved

import tkgrl
from tkgrl._utils import progress
from tkgrl.data.vocabulary import Vocabulary

pytestmark = pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")

TOKEN = "a-token-for-these-tests"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verb", "asked"),
    [
        ("explain", ASKED | {"paths": 2, "facts": "all", "time": DAYS[95]}),
        ("explain", ASKED | {"run": "titer", "answer": DOCK, "facts": 1}),
        ("predict", {"run": "ftag", "object": MILL, "relation": "raid", "new-only": True}),
        ("predict", ASKED | {"object": MILL, "when": True, "within": "1w"}),
        ("outlook", {"within": "3d", "top": 3, "paths": 1}),
        ("outlook", {"within": "3d", "top": 1000, "each": "subject"}),
        ("outlook", {"within": "3d", "by": "object", "since": DAYS[90]}),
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
def test_refusals_name_their_cause_and_their_field(runs, port, tmp_path):
    file, fact = str(saved(tmp_path / "names.csv", MILL)), ASKED | {"object": MILL, "time": DAYS[1]}
    schema = call(port, "/openapi.json")[1]
    promised = schema["paths"]["/api/explain"]["post"]["responses"]
    assert promised.keys() == {"200", "4XX"}
    for status, field, words, body, asked in [
        (400, "subject", f"Did you mean {REDS!r}", None, {"subject": "Red (North)"}),
        (400, "time", "'soon'", None, {"time": "soon"}),
        (400, "answer", "Unknown entity", None, {"answer": "Moon"}),
        (404, "run", "Unknown run", None, {"run": str(runs["titer"].path)}),
        (400, None, "gives no evidence", None, {"run": "ftag"}),
        (422, "among", "among goes in the JSON body", None, {"among": file}),
        (422, "among", "among must be a list", {"among": file}, {}),
        (422, "without", "item 1 of without must be an object with a subject", {"without": [file]}, {}),
        (
            422,
            "suppose",
            "the time in item 1 of suppose is needed",
            {"suppose": [ASKED | {"object": MILL}]},
            {},
        ),
        (400, "suppose", "Unknown entity 'Moon'", {"suppose": [fact | {"object": "Moon"}]}, {}),
        (400, "without", "not in the data", {"without": [fact]}, {}),
        (422, None, "must be a JSON object", [fact], {}),
        (422, "top", "top may be at most 1,000, not '1000000000'.", None, {"top": 10**9}),
        (422, "top", "top must be a whole number, not 'many'.", None, {"top": "many"}),
        (422, "facts", "facts must be a whole number from 1 to 100, or all.", None, {"facts": "some"}),
        (422, "subjet", "no parameter 'subjet'. Did you mean 'subject'?", None, {"subjet": REDS}),
        (422, "top", "at most 100", {"facts": "all"}, {"top": 99}),
        (414, None, "at most", None, {"subject": "x" * 20_000}),
    ]:
        found, refusal = call(port, "/api/explain", body, **ASKED | asked)
        assert (found, refusal["field"]) == (status, field), refusal
        assert words in refusal["error"], refusal
        assert refusal.keys() == schema["components"]["schemas"]["Refusal"]["properties"].keys()
    assert call(port, "/api/explain", subject="Red (North)")[1]["suggestions"][0] == REDS
    assert call(port, "/api/outlook", by="region")[1]["field"] == "by"
    assert call(port, "/api/explain", **ASKED, utm_source="mail") == call(port, "/api/explain", **ASKED)
    assert call(port, "/api/explain", headers={"Content-Length": "9999999"})[0] == 413
    hosts = {
        "localhost:80": 200,
        "[::1]:80": 200,
        "[::1]": 200,
        "other.example": 400,
        "localhost.example:80": 400,
    }
    assert {host: call(port, "/api/runs", headers={"Host": host})[0] for host in hosts} == hosts


@pytest.mark.slow
def test_with_a_token_nothing_is_served_without_it(runs, page):
    with serving(runs, hosts=["proxy.example:8443"], token=TOKEN) as port:
        for route in ("/", "/api/runs", "/openapi.json", "/static/explorer.js", "/nowhere"):
            for wrong in (
                {},
                {"token": TOKEN[:-1]},
                {"token": "\xe9"},
                {"headers": {"Authorization": "Bearer "}},
            ):
                status, refusal = call(port, route, **wrong)
                assert (status, refusal["field"]) == (403, "token")
        assert call(port, "/api/runs", token=TOKEN)[0] == 200
        hosts = {"proxy.example:8443": 200, "Proxy.example": 200, "192.0.2.1:80": 200, "other.example": 400}
        bearer = {"Authorization": f"Bearer {TOKEN}"}
        assert {host: call(port, "/api/runs", headers=bearer | {"Host": host})[0] for host in hosts} == hosts
        page.goto(f"http://127.0.0.1:{port}/?token={TOKEN}")
        assert TOKEN not in page.url + page.content()
        page.locator(".questions a").first.click()
        page.wait_for_selector(".answer")


def test_completion_ignores_accents():
    names = Vocabulary("entity", ["Cuba", "Cura\xe7ao", "S\xe3o_Tom\xe9"])
    assert [names.completions(typed, 5) for typed in ("curacao", "sao to")] == [[names[1]], [names[2]]]


@pytest.mark.slow
def test_the_documentation_needs_no_network_and_its_examples_work(port):
    assert {"get", "post"} == call(port, "/openapi.json")[1]["paths"]["/api/explain"].keys()
    status, text = call(port, "/docs")
    assert status == 200
    assert "Facts to strike out" in text
    assert "whole number from 1 to 1,000" in text
    assert "://" not in text
    examples = re.findall(r"<code>(?:GET|POST) ([^<]*)(?:<br>.*?<br>([^<]*))?</code>", text)
    assert len(examples) == 8
    for route, body in examples:
        assert call(port, unescape(route), json.loads(unescape(body) or "null"))[0] == 200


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
@pytest.mark.parametrize(("route", "waited"), [("/api/outlook", 0), ("/outlook", 0), ("/outlook", 1)])
def test_work_stops_when_its_client_leaves_and_never_starts_if_that_left_before(
    route, waited, port, monkeypatch
):
    happenings = queue.Queue()

    def endless(*_):
        happenings.put("started")
        try:
            with progress.bar("pondering", 10_000, " thoughts") as bar:
                for _ in range(10_000):
                    time.sleep(0.01)
                    bar.update()
        finally:
            happenings.put("stopped")

    monkeypatch.setattr("tkgrl.forecasts.predictor.Predictor._window", endless)
    with asking(port, route):
        assert happenings.get(timeout=30) == "started"
        asking(port, route).close()
        assert call(port, "/api/names", text="red") == (200, [REDS])
        time.sleep(waited + 0.5)  # After a second, a page is sent in parts.
    assert happenings.get(timeout=30) == "stopped"
    monkeypatch.undo()
    assert call(port, "/api/outlook", within=1)[0] == 200
    assert happenings.empty()


@pytest.mark.slow
def test_a_body_that_stalls_is_given_up(port, monkeypatch):
    monkeypatch.setattr("tkgrl.server.guard._BODY_SECONDS", 0.2)
    status, refusal = call(port, "/api/explain", headers={"Content-Length": "50"})
    assert (status, "must arrive within" in refusal["error"]) == (408, True)


@pytest.mark.slow
def test_the_command_serves_a_run_beside_a_table_and_stops_cleanly(
    runs, port, tmp_path, refused, monkeypatch
):
    table = saved(tmp_path / "raids.csv", [HEADER[::-1], *(row[::-1] for row in RAIDS)])
    assert "another --port" in refused("serve", table, "--port", port)
    monkeypatch.setenv("TKGRL_TOKEN", "short")
    assert "at least 16" in refused("serve", table)
    command = [
        sys.executable,
        "-m",
        "tkgrl.serve",
        runs["titer"].path,
        table,
        "--columns=4,3,2,1",
        "--port=0",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"TKGRL_TOKEN": TOKEN}, **pipes) as server:
        try:
            own = int(re.search(rf"http://127.0.0.1:([0-9]+)/\?token={TOKEN} ", server.stdout.readline())[1])
            answers = call(own, "/api/predict", **ASKED, run="raids.csv", token=TOKEN)[1]["answers"]
            assert answers[0]["entity"] == MILL
            stalled = socket.create_connection(("127.0.0.1", own))
            stalled.sendall(f"POST /api/explain?token={TOKEN} HTTP/1.1\r\n".encode())
            stalled.sendall(b"Host: localhost\r\nContent-Length: 50\r\n\r\n{")
            slow = asking(own, f"/outlook?run=raids.csv&token={TOKEN}")
            assert call(own, "/api/runs")[0] == 403
        finally:
            server.send_signal(signal.SIGINT)
        with stalled, slow:
            assert "Traceback" not in server.communicate(timeout=60)[1]
            assert stalled.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.slow
def test_beyond_loopback_the_command_makes_a_token(runs, cli, monkeypatch):
    monkeypatch.setattr("tkgrl.server.guard.is_loopback", lambda host: False)  # It still listens only here.
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    guards = []
    monkeypatch.setattr(
        "uvicorn.Server.run", lambda server, _: guards.extend(server.config.app.user_middleware)
    )
    printed = [cli("serve", runs["titer"].path, "--port=0")[1] for _ in range(2)]
    tokens = [re.search(r"/\?token=([\w-]{32}) ", line)[1] for line in printed]
    assert tokens == [guard.kwargs["token"] for guard in guards]
    assert tokens[0] != tokens[1]
