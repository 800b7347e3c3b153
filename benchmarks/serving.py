"""`tkgrl serve` on a run: a warm /api/explain, name completion beside slow work, many clients, and Ctrl+C.

It needs Linux.
"""

import argparse
import json
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np

import tkgrl
from benchmarks.targets import Target, Verdicts

_TIMED, _CLIENTS, _REQUESTS, _DISTINCT, _ROUNDS = 300, 16, 2_000, 250, 4
_TYPED = 100
_NONE = Target(0, lower=True)

Request = tuple[str, str | None]  # A URL, and any body.


def questions(data: tkgrl.Dataset, count: int) -> list[dict[str, Any]]:
    """Test facts, asked from either side at their own time."""
    facts, names = np.random.default_rng(0).permutation(data.test)[:count].tolist(), data.entities
    return [
        {"relation": data.relations[r], "time": data.timeline.label(t)}
        | ({"subject": names[s]} if number % 2 else {"object": names[o]})
        for number, (s, r, o, t) in enumerate(facts)
    ]


def mixed(data: tkgrl.Dataset) -> list[Request]:
    """Mostly forecasts, with names, histories and pages, and a few outlooks and what-ifs."""
    requests: list[Request] = []
    for number, asked in enumerate(questions(data, _DISTINCT)):
        name, kind = asked.get("subject") or asked["object"], number % 10
        route, own = {
            0: ("/api/names", {"text": name[:3]}),
            1: ("/api/history", {"entity": name}),
            2: ("/", asked),
            3: ("/api/predict", asked),
            4: ("/api/predict", asked | {"new_only": True}),
        }.get(kind, ("/api/explain", asked))
        requests.append((f"{route}?{urlencode(own)}", None))
        if number % 100 == 5:
            s, r, o, t = data.train[-number].tolist()
            fact = {"subject": data.entities[s], "relation": data.relations[r], "object": data.entities[o]}
            body = json.dumps({"without": [fact | {"time": data.timeline.label(t)}]})
            requests[-1] = (requests[-1][0], body)
        elif number % 100 == 6:
            requests[-1] = (f"/api/outlook?{urlencode({'subject': name, 'within': 7})}", None)
    return requests


def call(port: int, request: Request) -> tuple[int, bytes, float]:
    connection, started = HTTPConnection("127.0.0.1", port, timeout=600), time.perf_counter()
    url, body = request
    connection.request("GET" if body is None else "POST", url, body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    # A page that had to wait has reports of its progress ahead of its content.
    found = reply.status, reply.read().rpartition(b"<main ")[2], time.perf_counter() - started
    connection.close()
    return found


def slow_requests(port: int, data: tkgrl.Dataset) -> list[socket.socket]:
    """Open connections that keep every kind of work busy, and a POST whose body never comes."""
    large = [f"/api/explain?{urlencode(asked)}&top=200&paths=10" for asked in questions(data, 20)]
    routes = [*large, "/learned?misses=true", *(f"/outlook?within={steps}" for steps in (7, 30, 90))]
    heads = [f"GET {route} HTTP/1.1" for route in routes] + [
        "POST /api/explain HTTP/1.1\r\nContent-Length: 9"
    ]
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in heads]
    for connection, head in zip(connections, heads, strict=True):
        connection.sendall(f"{head}\r\nHost: localhost\r\n\r\n".encode())
    return connections


def time_completions(port: int, data: tkgrl.Dataset, when: str, verdicts: Verdicts) -> None:
    """As a person types: a request every 50 ms or so."""
    times = []
    for number, name in enumerate(data.entities.names[:_TYPED]):
        time.sleep(0.05)
        times.append(
            1000 * call(port, (f"/api/names?{urlencode({'text': name[: 1 + number % 4]})}", None))[2]
        )
    verdicts.report(f"name completion {when}, median ms", float(np.median(times)), None)
    verdicts.report("95th percentile", float(np.quantile(times, 0.95)), Target(100, lower=True))


def measure(port: int, process: int, data: tkgrl.Dataset, verdicts: Verdicts) -> None:
    timed = [(f"/api/explain?{urlencode(asked)}", None) for asked in questions(data, _TIMED + 3)]
    times = [1000 * call(port, request)[2] for request in timed][3:]  # The first few warm it up.
    verdicts.report("a warm /api/explain, median ms", float(np.median(times)), None)
    verdicts.report("95th percentile", float(np.quantile(times, 0.95)), Target(100, 50, lower=True))

    slow = slow_requests(port, data)
    time_completions(port, data, "while slow requests run", verdicts)
    for connection in slow:
        connection.close()
    time_completions(port, data, "after they are abandoned", verdicts)

    alone = {request: call(port, request)[:2] for request in mixed(data)}
    order = np.random.default_rng(0).permutation(_REQUESTS) % len(alone)
    failed = differing = 0
    with ThreadPoolExecutor(_CLIENTS) as pool:
        for number, part in enumerate(np.array_split(order, _ROUNDS), 1):
            requests = [list(alone)[own] for own in part]
            for request, reply in zip(requests, pool.map(call, [port] * len(part), requests), strict=True):
                failed, differing = failed + (reply[0] != 200), differing + (reply[:2] != alone[request])
            resident = re.findall(r"VmRSS:\s*([0-9]+)", Path(f"/proc/{process}/status").read_text())[0]
            verdicts.report(
                f"GB after {number * _REQUESTS // _ROUNDS:,} requests", int(resident) * 1024 / 1e9, None
            )
    verdicts.report(f"errors among {_CLIENTS} clients", failed, _NONE)
    verdicts.report("replies that differ from those alone", differing, _NONE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run, verdicts = parser.parse_args().run, Verdicts()
    command = [sys.executable, "-m", "tkgrl.serve", run, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            port = int(re.findall(r":([0-9]+)/", server.stdout.readline())[0])
            measure(port, server.pid, data := tkgrl.load_run(run).dataset, verdicts)
            busy = slow_requests(port, data)
            time.sleep(2)
        finally:
            interrupted = time.perf_counter()
            server.send_signal(signal.SIGINT)
    seconds = time.perf_counter() - interrupted
    verdicts.report(f"Ctrl+C with {len(busy)} requests open, s", seconds, Target(3, lower=True))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
