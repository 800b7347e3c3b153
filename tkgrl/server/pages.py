"""How a screen of the explorer is sent: at once, after its progress, as a file to keep, or as a refusal."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse

from tkgrl.reports.page import render
from tkgrl.server.guard import PAGE_POLICY
from tkgrl.server.lanes import Job, Lane
from tkgrl.server.links import PageLinks
from tkgrl.server.refusals import REFUSALS, Refused, as_refused
from tkgrl.server.served import Served

SCREENS = ("/", "/history", "/outlook", "/learned", "/docs")

Content = tuple[str, dict[str, Any]]  # A template, and its values.

_PATIENCE, _BETWEEN_REPORTS = 0.7, 0.5  # In seconds.
_FAILED = "This failed, by a fault in tkgrl. The terminal that runs the server has the details."


class Screen:
    """The reply to one `request` for a page."""

    def __init__(self, served: Served, request: Request) -> None:
        self._served, self._request, parameters = served, request, request.query_params
        asked = {key: parameters.getlist(key) for key in parameters if key != "save"}
        predictor = served.runs.get(parameters.get("run", "")) or served.predictor(None)
        self.links = PageLinks(request.url.path, asked, predictor.dataset, list(served.runs))
        self._shared = {"origin": predictor.origin, "unfolded": asked.get("open", [])}

    async def reply(self, lane: Lane, content: Callable[[], Content], save: bool | None = False) -> Response:
        """If its `content` takes a while, the form is sent ahead, and then the progress until it is there."""
        job = self._served.lanes.start(lane, self._request, content)
        if not save and not await job.ends_within(_PATIENCE):
            return StreamingResponse(
                self._in_parts(job), media_type="text/html", headers={"X-Accel-Buffering": "no"}
            )
        name, values = await job.result()
        if not save:
            return HTMLResponse(self._rendered(name, **values))
        headers = {"Content-Disposition": f'attachment; filename="{self.links.route[1:] or "forecast"}.html"'}
        return HTMLResponse(render(name, **self._shared, **values), headers=headers)

    def refusal(self, refused: Refused) -> Response:
        return HTMLResponse(self._rendered("refused.html", refusal=refused.body), refused.status)

    async def _in_parts(self, job: Job[Content]) -> AsyncIterator[str]:
        """The style shows only the latest report, and none once the rest of the page has come."""
        started = time.monotonic() - _PATIENCE
        try:
            yield self._rendered("base.html", part="top")
            while True:
                stage, done = job.progress
                yield render(
                    "working.html", stage=stage, done=done, seconds=round(time.monotonic() - started)
                )
                if await job.ends_within(_BETWEEN_REPORTS):
                    break
            name, values = await job.result()
            yield self._rendered(name, part="rest", **values)
        except REFUSALS as error:
            yield self._rendered("refused.html", part="rest", refusal=as_refused(error).body)
        except Exception:  # The status has been sent, so only the page can say it.
            yield self._rendered("refused.html", part="rest", refusal=Refused(_FAILED).body)
            raise
        finally:
            job.abandon()

    def _rendered(self, name: str, /, **values: Any) -> str:
        return render(name, links=self.links, policy=PAGE_POLICY, **self._shared, **values)
