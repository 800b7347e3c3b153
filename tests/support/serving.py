"""A real server at a free port of this machine, and requests to it."""

import http.client
import json
import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import uvicorn

from tkgrl.server.app import create_app
from tkgrl.server.served import Served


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
