"""The runs that are served, and the threads that answer from them."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, TypeVar

from starlette.exceptions import HTTPException

from tkgrl._utils.errors import unknown
from tkgrl.forecasts.predictor import Predictor

_Reply = TypeVar("_Reply")

# Each kind of work has threads of its own, so that a slow one holds up no other. The allocator keeps
# what each thread once needed, so this also bounds memory.
_THREADS = {"question": 2, "what-if": 1, "outlook": 1}
_WAITING, _WHAT_IFS_KEPT = 64, 2


class Served:
    def __init__(self, runs: Mapping[str, Predictor]) -> None:
        self.runs = dict(runs)
        self._lanes = {lane: ThreadPoolExecutor(threads) for lane, threads in _THREADS.items()}
        self._unanswered = Counter[str]()
        self._changed = lru_cache(_WHAT_IFS_KEPT)(self._what_if)

    def name(self, run: str | None) -> str:
        if run is not None and run not in self.runs:
            raise HTTPException(404, str(unknown("run", run, self.runs)))
        return next(iter(self.runs)) if run is None else run

    def predictor(self, run: str | None, suppose: Any = None, without: Any = None) -> Predictor:
        """That of `run`, after any changes to its facts. Those are lists of dicts."""
        if not (suppose or without):
            return self.runs[self.name(run)]
        return self._changed(self.name(run), json.dumps([suppose or [], without or []]))

    async def work(self, lane: str, answer: Callable[[], _Reply]) -> _Reply:
        if self._unanswered[lane] >= _WAITING:
            raise HTTPException(429, f"{_WAITING} such requests are waiting already. Try again shortly.")
        self._unanswered[lane] += 1
        try:
            return await asyncio.wrap_future(self._lanes[lane].submit(answer))
        finally:
            self._unanswered[lane] -= 1

    def _what_if(self, run: str, changes: str) -> Predictor:
        return self.runs[run].what_if(*json.loads(changes))
