"""The threads that answer requests, and work that stops when nobody waits for it."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Generic, Literal, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request

from tkgrl._utils.progress import Abandoned, Watch, watched_by

_Result = TypeVar("_Result")
Lane = Literal["names", "checks", "question", "what-if", "outlook", "learned"]

# Each kind of work has threads of its own, so that a slow one holds up no other. The allocator keeps
# what each thread once needed, so this also bounds memory.
_THREADS: dict[Lane, int] = {"names": 1, "checks": 1, "question": 2, "what-if": 1, "outlook": 1, "learned": 1}
_MOST_WAITING = 64
LOOK_SECONDS = 0.1  # Between looks at whether a client has left, or the server is to stop.


class Job(Generic[_Result]):
    """Some work for the client of `request`."""

    def __init__(self, future: Future[_Result], watch: Watch, request: Request, lanes: "Lanes") -> None:
        self._future, self._watch, self._request, self._lanes = future, watch, request, lanes
        self._awaited = asyncio.wrap_future(future)

    async def ends_within(self, seconds: float) -> bool:
        """Raises `Abandoned`, and calls the work off, if the client leaves or the server stops meanwhile."""
        deadline = time.monotonic() + seconds
        while not (await asyncio.wait([self._awaited], timeout=LOOK_SECONDS))[0]:
            if self._lanes.is_stopping() or await self._request.is_disconnected():
                self.abandon()
                raise Abandoned
            if time.monotonic() >= deadline:
                return False
        return True

    async def result(self) -> _Result:
        await self.ends_within(math.inf)
        return self._awaited.result()

    def abandon(self) -> None:
        self._watch.is_abandoned = True
        self._awaited.cancel()  # It then never starts, if it is still waiting for its turn.

    @property
    def progress(self) -> tuple[str, float | None]:
        """What it is doing, and the share of that which is done, if that is known."""
        if not self._future.running():
            return "waiting for its turn", None
        bars = self._watch.bars
        return (bars[0].stage, min(bars[0].done, 1)) if bars else ("working", None)


class Lanes:
    """`is_stopping` says whether the server has been told to stop."""

    def __init__(self) -> None:
        self.is_stopping: Callable[[], bool] = lambda: False
        self._threads = {lane: ThreadPoolExecutor(count) for lane, count in _THREADS.items()}
        self._unfinished = {lane: set[Future[Any]]() for lane in _THREADS}

    def start(self, lane: Lane, request: Request, work: Callable[[], _Result]) -> Job[_Result]:
        unfinished, watch = self._unfinished[lane], Watch()
        if len(unfinished) >= _MOST_WAITING:
            raise HTTPException(429, f"{_MOST_WAITING} such requests are waiting already. Try again shortly.")

        def watched_work() -> _Result:
            with watched_by(watch):
                return work()

        unfinished.add(future := self._threads[lane].submit(watched_work))
        future.add_done_callback(unfinished.discard)
        return Job(future, watch, request, self)

    def fall_idle_within(self, seconds: float) -> bool:
        return not wait(set[Future[Any]]().union(*self._unfinished.values()), seconds).not_done
