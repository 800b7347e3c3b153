"""What every request must pass, and the headers of every reply."""

import asyncio
import hashlib
import ipaddress
import secrets
import time
from collections.abc import Collection
from urllib.parse import parse_qsl, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tkgrl.reports.page import POLICY
from tkgrl.server.lanes import LOOK_SECONDS, Lanes
from tkgrl.server.questions import BODY_BYTES, URL_BYTES
from tkgrl.server.refusals import Refused

PAGE_POLICY = f"{POLICY}; script-src 'self'; connect-src 'self'; form-action 'self'"
_HEADERS = {
    "Content-Security-Policy": f"{PAGE_POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_BODY_SECONDS = 10
_NO_TOKEN = (
    "This server needs its token. Open the address that tkgrl serve printed, or send the header "
    "Authorization: Bearer TOKEN."
)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


def host_name(text: str) -> str:
    """From a name or an address, with or without a port or a scheme. Empty if it is none of those."""
    if _address(text):
        return text.lower()
    try:
        return urlsplit(text if "://" in text else f"//{text}").hostname or ""
    except ValueError:
        return ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Guard:
    """Answers only under loopback's names and `hosts`, so that another site's name cannot be pointed here.

    With a `token`, every request needs it. Any numeric address will then do too, since no site's name is one.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str], token: str | None, lanes: Lanes) -> None:
        self._app, self._token, self._lanes = app, token, lanes
        self._hosts = set(map(host_name, hosts)) - {""}
        # A browser shares its cookies among the ports of a host, so each server's has a name of its own.
        self._cookie = f"tkgrl-{hashlib.sha256((token or '').encode()).hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, headers = Request(scope, receive), dict(_HEADERS)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        try:
            self._check_host(request)
            self._check_token(request)
            _check_sizes(request)
            unread = [{"type": "http.request", "body": await self._body(request)}]
        except Refused as refused:
            reply = JSONResponse(refused.body.model_dump(), refused.status, {"Connection": "close"})
            return await reply(scope, receive, send_with_headers)
        except ClientDisconnect:
            return None
        if self._token and "token" in request.query_params:
            headers["Set-Cookie"] = f"{self._cookie}={self._token}; HttpOnly; SameSite=Lax"

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(
            {**scope, "query_string": _tidied(scope["query_string"])}, receive_again, send_with_headers
        )

    def _check_host(self, request: Request) -> None:
        host = host_name(request.headers.get("host", ""))
        if not (is_loopback(host) or host in self._hosts or (self._token and _address(host))):
            raise Refused(
                "This server does not answer under that host name. Start it with --allow-host NAME."
            )

    def _check_token(self, request: Request) -> None:
        offered = (
            request.query_params.get("token", ""),
            request.headers.get("authorization", "").removeprefix("Bearer "),
            request.cookies.get(self._cookie, ""),
        )
        if self._token and not any(
            secrets.compare_digest(each.encode(), self._token.encode()) for each in offered
        ):
            raise Refused(_NO_TOKEN, "token", status=403)

    async def _body(self, request: Request) -> bytes:
        """Read here, so that a client which stalls holds up nothing, not even the server's stop."""
        if not int(request.headers.get("content-length", "0")):
            return await request.body()
        reading, deadline = asyncio.ensure_future(request.body()), time.monotonic() + _BODY_SECONDS
        while not (await asyncio.wait([reading], timeout=LOOK_SECONDS))[0]:
            if self._lanes.is_stopping() or time.monotonic() > deadline:
                reading.cancel()
                raise Refused(f"A body must arrive within {_BODY_SECONDS} seconds.", status=408)
        return reading.result()


def _check_sizes(request: Request) -> None:
    if len(request.scope["query_string"]) > URL_BYTES:
        raise Refused(
            f"A URL may have at most {URL_BYTES:,} bytes. Put lists in the body of a POST.", status=414
        )
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or not length.isdigit():
        raise Refused("A body needs a Content-Length.", status=411)
    if len(length) > 9 or int(length) > BODY_BYTES:
        raise Refused(f"A body may have at most {BODY_BYTES:,} bytes.", status=413)


def _tidied(query: bytes) -> bytes:
    """Without a form's empty fields, the token, and mailers' tags. A flag may have its hyphen."""
    parameters = ((key.replace("-", "_"), value) for key, value in parse_qsl(query.decode(errors="replace")))
    return urlencode(
        [pair for pair in parameters if pair[0] != "token" and not pair[0].startswith("utm_")]
    ).encode()
