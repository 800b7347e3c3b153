"""The runs that are served, and the what-ifs on them."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tkgrl._utils.errors import unknown
from tkgrl.forecasts.predictor import Predictor
from tkgrl.server.lanes import Lanes
from tkgrl.server.refusals import Refused

_WHAT_IFS_KEPT = 2


class Served:
    def __init__(self, runs: Mapping[str, Predictor]) -> None:
        self.runs, self.lanes = dict(runs), Lanes()
        self._changed = lru_cache(_WHAT_IFS_KEPT)(self._what_if)

    def name(self, run: str | None, field: str = "run") -> str:
        if run is not None and run not in self.runs:
            raise Refused(str(unknown("run", run, self.runs)), field, list(self.runs), status=404)
        return next(iter(self.runs)) if run is None else run

    def predictor(self, run: str | None, suppose: Any = None, without: Any = None) -> Predictor:
        """That of `run`, after any changes to its facts. Those are lists of dicts."""
        if not (suppose or without):
            return self.runs[self.name(run)]
        return self._changed(self.name(run), json.dumps([suppose or [], without or []]))

    def _what_if(self, run: str, changes: str) -> Predictor:
        return self.runs[run].what_if(*json.loads(changes))
