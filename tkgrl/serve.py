"""Explore runs in a browser, and answer programs over HTTP."""

import os
import re
import secrets
import socket
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tkgrl._utils import limits
from tkgrl._utils.errors import DataWarning, UserError, quoted
from tkgrl._utils.files import checked_path
from tkgrl._utils.progress import say
from tkgrl.cli.command import Parser, command
from tkgrl.cli.forecasting import add_newer_events, check_source, holds_data, opened, say_cautions
from tkgrl.cli.options import add_device, add_plugin, add_table, table_options
from tkgrl.data.dataset import check_dated
from tkgrl.data.tables.options import FOR_TRAINING

_STOP_SECONDS = 1  # For replies to be sent. Abandoned work then gets half as long.


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("serve", __doc__)
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="folders that train wrote, event tables or datasets' folders"
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, which is this machine alone")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 for any that is free")
    named = "also answer under this host name, as behind a proxy"
    parser.add_argument("--allow-host", action="append", default=[], metavar="NAME", help=named)
    add_plugin(parser)
    add_device(parser)
    add_newer_events(parser)
    add_table(parser, "reading a table in place of RUN, or else --events", FOR_TRAINING)
    options = parser.read(arguments)
    limits.check_count("--port", options["port"], 0, 65_535)
    sources = _sources(options)
    for source in sources.values():
        check_source(source)
    token = os.environ.get("TKGRL_TOKEN") or None
    if token is not None and not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
        raise UserError(
            "TKGRL_TOKEN must have at least 16 letters, digits, hyphens or underscores, and nothing else."
        )
    with _listening(options["host"], options["port"]) as listener:
        import torch  # These are slow to load, and --help needs none of them.
        import uvicorn

        from tkgrl.server.app import create_app
        from tkgrl.server.guard import is_loopback
        from tkgrl.server.served import Served

        with ExitStack() as opening:
            runs = {name: opening.enter_context(opened(source)) for name, source in sources.items()}
            for name, predictor in runs.items():
                check_dated(predictor.dataset, "The explorer", " Use tkgrl explain, which can write a page.")
                say(f"Serving {name}: {predictor.origin}")
                # A table's model is adapted for this, so that the first question does not wait.
                say_cautions([*predictor._standing_at(predictor._default_step), *predictor.dataset.cautions])
        host, port = listener.getsockname()[:2]
        if token is None and not is_loopback(host):
            token = secrets.token_urlsafe(24)
        app = create_app(served := Served(runs), [options["host"], *options["allow_host"]], token)
        torch.set_num_threads(1)  # Requests have the cores. One query is too small to share out.
        warnings.simplefilter("ignore", DataWarning)  # Each reply has its own cautions.
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        address = f"[{shown}]" if ":" in shown else shown
        config = uvicorn.Config(
            app, log_level="warning", server_header=False, timeout_graceful_shutdown=_STOP_SECONDS
        )
        server = uvicorn.Server(config)
        served.lanes.is_stopping = lambda: server.should_exit
        print(
            f"Open http://{address}:{port}/{f'?token={token}' if token else ''} (Ctrl+C stops it)", flush=True
        )
        try:
            server.run([listener])
        finally:
            # Python would wait for a thread that is deep in one computation. A server has nothing to save.
            if not served.lanes.fall_idle_within(_STOP_SECONDS / 2):
                os._exit(130)


def _sources(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The options of each RUN, by its name. Among runs and tables, each gets the flags of its kind."""
    is_data = {source: holds_data(checked_path(source, "RUN")) for source in options["runs"]}
    sources = {}
    for name, source in _named(options["runs"]).items():
        others = ["plugin"] if is_data[source] else table_options(options)
        left_out = others if len(set(is_data.values())) > 1 else []
        sources[name] = {key: value for key, value in options.items() if key not in left_out} | {
            "run": source
        }
    return sources


def _listening(host: str, port: int) -> socket.socket:
    """Bound before the runs are read, so that a port in use is told of at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        # asyncio sets this only on sockets of its own. Without it, a reply's body can wait for its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port} of {quoted(host)}: {error.strerror}. Try another --port or --host."
        ) from None


def _named(sources: list[str]) -> dict[str, str]:
    """Each by the last part of its path, or by all of it where two would be alike."""
    names = {source: Path(source).absolute().name for source in sources}
    counts = Counter(names.values())
    return {name if counts[name] == 1 else source: source for source, name in names.items()}


if __name__ == "__main__":
    raise SystemExit(main(None))
