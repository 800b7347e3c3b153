"""A real server at a free port of this machine, and requests to it."""

import http.client
import json
import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import uvicorn

import tkgrl
from support.browser import MARKUP
from support.raids import DAYS, RAIDS, REDS
from tkgrl.server.app import create_app

ROWS = RAIDS + [(REDS, "raid", MARKUP, day) for day in DAYS[::7]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, given = tmp_path_factory.mktemp("served"), {"epochs": 0, "progress": False, "baselines": False}
    return {name: tkgrl.fit(name, ROWS, out=folder / name, **given) for name in ("pathsum", "titer", "ftag")}


@contextmanager
def serving(runs):
    """Yields the port of a server of `runs`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(runs), log_level="error"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def port(runs):
    with serving(runs) as port:
        yield port


def call(port, route, body=None, headers=(), **asked):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    headers = {"Content-Type": "application/json"} | dict(headers)
    url = f"{route}?{urlencode(asked, doseq=True)}"
    connection.request("GET" if body is None else "POST", url, body and json.dumps(body), headers)
    reply = connection.getresponse()
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    text = reply.read().decode()
    connection.close()
    return reply.status, json.loads(text) if "json" in reply.headers["Content-Type"] else text
