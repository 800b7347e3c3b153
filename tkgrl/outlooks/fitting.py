"""Fitting a forecaster's chances on first use, and keeping them in the user's cache."""

import hashlib
import json
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

import tkgrl
from tkgrl._utils.errors import DataWarning
from tkgrl._utils.files import write_atomically
from tkgrl._utils.progress import bar, report
from tkgrl._utils.seeding import seeded
from tkgrl._utils.tensor_files import DamagedTensors, checksum, packed_tensors, unpacked_tensors
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.splits import split_history
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.outlooks.calibration import Estimates
from tkgrl.outlooks.occurrences import Occurrences
from tkgrl.outlooks.origin import Chances, ForecastOrigin
from tkgrl.outlooks.rates import train_rates
from tkgrl.outlooks.search import EventFilter, likeliest

_METHOD = 2  # Goes up whenever a change would make what is cached wrong.
_QUERIES, _EVENTS = 36_000, 150_000  # Shared among the origins in validation.
_DEEPER = 16  # Every fifth origin lists so many times more, or nothing would hold down the small chances.
_ORIGINS, _TRIPLES = (
    (12, 96),
    2_500_000,
)  # At each origin all earlier triples are rated, so large data has fewer.

_Stored = tuple[Mapping[str, torch.Tensor], Mapping[str, Any]]


def fit_chances(model: Forecaster, data: Dataset) -> Chances:
    """The rates from the training period, and the calibration from validation. Test facts are not read."""
    history = split_history(data, "valid")
    start = data.valid[0, STEP]
    end = data.valid[-1, STEP] + 1
    with seeded(0, 0) as rng:
        chances = Chances(data)
        traces = chances.rates.traces(history, model.names)
        edges = chances.edges[1:]
        train_rates(chances.rates, traces, data, rng)
    known, parts = Occurrences(history), []
    count = np.clip(_TRIPLES // len(known.triples), *_ORIGINS)
    steps = np.unique(np.linspace(start, end - edges[0], count).astype(np.int64)).tolist()
    with bar("calibrating", len(steps), " origins") as shown:
        for number, step in enumerate(steps):
            observed = step + edges <= end
            within = int(edges[observed][-1 - number % observed.sum()])
            top, budget = (most // max(len(steps), 3) for most in (_EVENTS, _QUERIES))
            top *= 1 if number % 5 else _DEEPER
            events = likeliest(
                ForecastOrigin(chances, model, traces, step), within, top, EventFilter(), budget
            )
            happened = known.next_step(events.triples, step)[:, None] < step + edges
            parts.append((*events.estimates, happened & observed, np.broadcast_to(observed, happened.shape)))
            shown.update()
    expected, returning, kind, happened, observed = map(np.concatenate, zip(*parts, strict=True))
    chances.calibration.fit(Estimates(expected, returning, kind), happened, observed, rng)
    return chances.eval()


def cached_chances(model: Forecaster, data: Dataset) -> Chances:
    """`fit_chances`, unless the cache has them."""

    def fit() -> _Stored:
        report("Fitting rates and calibrating them. This is done once, and takes about a minute.")
        return fit_chances(model, data).state_dict(), {}

    weights, _ = cached(model, data, "chances", fit)
    with seeded(0, 0):
        chances = Chances(data)
    chances.load_state_dict(weights)
    return chances.eval()


def cached(model: Forecaster, data: Dataset, name: str, make: Callable[[], _Stored]) -> _Stored:
    """What `make` gives for this `name`, `model` and `data`. A damaged file is made again."""
    from tkgrl.data.download import cache_folder  # Slow to import.

    state = {key: tensor.cpu().contiguous() for key, tensor in model.state_dict().items()}
    about = [_METHOD, tkgrl.__version__, data.fingerprint, type(model).__qualname__, repr(model.config)]
    key = hashlib.sha256(checksum(state, json.dumps(about)).encode()).hexdigest()[:24]
    file = cache_folder() / "outlooks" / f"{key}-{name}.safetensors"
    try:
        return unpacked_tensors(file)
    except (DamagedTensors, OSError):
        made = make()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, packed_tensors(*made))
    except OSError as error:
        caution = f"Could not write {file} ({error.strerror}), so this will be done again. Set $TKGRL_CACHE."
        warnings.warn(caution, DataWarning, stacklevel=2)
    return made
