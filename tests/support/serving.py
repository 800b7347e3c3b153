"""A real server at a free port of this machine, and requests to it."""

import http.client
import json
import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import uvicorn

from support.browser import MARKUP
from support.raids import DAYS, RAIDS, REDS
from tkgrl.server.app import create_app
from tkgrl.server.served import Served

ROWS = RAIDS + [(REDS, "raid", MARKUP, day) for day in DAYS[::7]]
ASKED = {"subject": REDS, "relation": "raid"}


@contextmanager
def serving(runs, **guarding):
    """Yields the port of a server of `runs`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(Served(runs), **guarding), log_level="error"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def asking(port, route):
    """A connection that has asked for `route`. Closing it is what a browser does when its user leaves."""
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(f"GET {route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


def call(port, route, body=None, headers=(), **asked):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    headers = {"Content-Type": "application/json"} | dict(headers)
    url = f"{route}?{urlencode(asked, doseq=True)}" if asked else route
    connection.request("GET" if body is None else "POST", url, body and json.dumps(body), headers)
    reply = connection.getresponse()
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    text = reply.read().decode()
    connection.close()
    return reply.status, json.loads(text) if "json" in reply.headers["Content-Type"] else text
