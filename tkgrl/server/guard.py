"""What every request must pass, and the headers of every reply."""

import ipaddress
from collections.abc import Collection
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tkgrl.reports.page import POLICY
from tkgrl.server.questions import BODY_BYTES, URL_BYTES

PAGE_POLICY = f"{POLICY}; script-src 'self'; connect-src 'self'; form-action 'self'"
_HEADERS = {
    "Content-Security-Policy": f"{PAGE_POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Guard:
    """Answers only under loopback's names and `hosts`, so that another site's name cannot be pointed here.

    If it is `open_to_others`, any numeric address will do too, since no site's name is one.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str], open_to_others: bool) -> None:
        self._app = app
        self._hosts = {host.lower() for host in hosts}
        self._open = open_to_others

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if refusal := self._refusal(scope):
            return await JSONResponse({"error": refusal[1]}, refusal[0])(scope, receive, send_with_headers)
        # A form sends its empty fields, which are dropped, and a flag is spelled with a hyphen.
        parameters = parse_qsl(scope["query_string"].decode(errors="replace"))
        query = urlencode([(key.replace("-", "_"), value) for key, value in parameters])
        await self._app({**scope, "query_string": query.encode()}, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        host = (name if port.isdigit() else host).removeprefix("[").removesuffix("]")
        if not (is_loopback(host) or host in self._hosts or (self._open and _address(host))):
            return 400, "This server does not answer under that host name. Start it with --allow-host NAME."
        if len(scope["query_string"]) > URL_BYTES:
            return 414, f"A URL may have at most {URL_BYTES:,} bytes. Put lists in the body of a POST."
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdigit():
            return 411, "A body needs a Content-Length."
        if len(length) > 9 or int(length) > BODY_BYTES:
            return 413, f"A body may have at most {BODY_BYTES:,} bytes."
        return None
