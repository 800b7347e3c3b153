"""A pretend accelerator: its numbers stay in main memory, but it refuses what CUDA refuses.

It changes torch for good, so it runs in a process of its own. In `tests`,
`python -m support.second_device FOLDER` takes every model through its life on that device. It prints, as
JSON, what went wrong for each, and how much its training and ranking waited for the device and read from it.
"""

import json
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from released.write_runs import ENTITIES, RUNS, SMALL, answers, events
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

import tkgrl
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.interfaces.spanning import spanning_like
from tkgrl.registry import FORECASTERS
from tkgrl.training.loop import Trainer

CASES = {agent: (agent, {}) for agent in FORECASTERS} | {
    **{name: RUNS[name] for name in ("relation", "time", "one-shot", "reranked", "refit")},
    "interpolation": ("targcn", {"task": "interpolation"}),
    "deep pathsum": ("pathsum", {"hops": 3, "walk_queries": 32, "walk_width": 16}),
    "sampled pathsum": ("pathsum", {"estimator": "reinforce", "critic": "regcn"}),
    **{name: ("titer", {"algorithm": name, "rollouts": 2}) for name in ("actor-critic", "ppo", "grpo")},
    "sampled titer": ("titer", {"algorithm": "reinforce", "entropy_bonus": 0.1}),
}
SAMPLING = ("titer", "sampled titer", "grpo")
BRIEF = {"pathsum": {"epoch_queries": 48, "review_queries": 48}}  # Each operation here is slow.
aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)  # These take CPU indices.
TRANSFERS = (aten.copy_, aten._to_copy)
TRAFFIC = Counter()


class WrongDevice(Exception):
    pass


class OnDevice(torch.Tensor):
    """Says that it is on the device, and keeps its numbers in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, device="pretend:0", **layout)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, tensor):
        self.host = tensor.host

    def tolist(self):
        TRAFFIC.update(waits=1, read=self.numel())
        return self.host.tolist()

    def numpy(self, force=False):
        if not force:
            raise WrongDevice("NumPy cannot read a tensor that is on the device")
        return self.host.detach().numpy()

    def __array__(self, *_, **__):
        return self.numpy()

    def __repr__(self):
        return f"OnDevice({self.host})"


def is_pretend(device):
    return device is not None and torch.device(device).type == "pretend"


def may_mix(operation, args, on_cpu):
    """Whether CUDA lets `operation` take these CPU tensors beside its own."""
    if operation.overloadpacket in TRANSFERS:
        return True
    if operation.overloadpacket in INDEXING:
        return isinstance(args[0], OnDevice) and all(
            isinstance(v, OnDevice) or not v.dim() for v in args[2:3]
        )
    takes_scalars = torch.Tag.pointwise in operation.tags or operation.overloadpacket in (
        aten.fill_,
        aten.masked_fill_,
    )
    writes_to_cpu = operation._schema.is_mutable and any(args[0] is tensor for tensor in on_cpu)
    return takes_scalars and not writes_to_cpu and not any(tensor.dim() for tensor in on_cpu)


def count_traffic(operation, args, kwargs):
    """CUDA waits to send a number back, to learn a result's size, and for a copy to it that may block."""
    kind, target = operation.overloadpacket, kwargs.get("device")
    if kind in TRANSFERS:
        source = args[kind is aten.copy_]
        to_device = isinstance(args[0], OnDevice) if target is None else is_pretend(target)
        if isinstance(source, OnDevice) and not to_device:
            TRAFFIC.update(waits=1, read=source.numel())
        elif not isinstance(source, OnDevice) and not kwargs.get("non_blocking"):
            TRAFFIC.update(waits=1)
    elif kind in INDEXING:
        indices = [index for index in args[1] if index is not None]
        TRAFFIC.update(waits=any(i.dtype == torch.bool or not isinstance(i, OnDevice) for i in indices))
    elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags):
        TRAFFIC.update(waits=1, read=1)


def dispatch(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_cpu, target = [t for t in tensors if not isinstance(t, OnDevice)], kwargs.get("device")
    if len(on_cpu) == len(tensors) and not is_pretend(target):
        return operation(*args, **kwargs)
    if 0 < len(on_cpu) < len(tensors) and not may_mix(operation, args, on_cpu):
        raise WrongDevice(f"{operation} got tensors of two devices")
    count_traffic(operation, args, kwargs)

    given, named = tree_map(lambda leaf: getattr(leaf, "host", leaf), (args, kwargs))
    on_host = operation
    if operation is aten.convolution_overrideable.default:
        on_host = aten.convolution.default
    elif operation is aten.convolution_backward_overrideable.default:
        on_host, given = aten.convolution_backward.default, (*given[:3], [len(given[2])], *given[3:])
    result = on_host(*given, **named | ({} if target is None else {"device": torch.device("cpu")}))
    if torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, args, kwargs, args[0])
    if target is not None and not is_pretend(target):
        return result
    written = {id(getattr(t, "host", t)): t for t in tensors} if operation._schema.is_mutable else {}

    def wrapped(leaf):
        if id(leaf) in written:
            return written[id(leaf)]
        return OnDevice(leaf) if isinstance(leaf, torch.Tensor) else leaf

    return tree_map(wrapped, result)


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


class Functions(TorchFunctionMode):
    """What torch would do in C++ for a real device, without asking `Operations`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and is_pretend(kwargs.get("device")):
            if not isinstance(args[0], torch.Tensor):
                return function(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        elif function in (torch.gru_cell, torch.lstm_cell) and isinstance(args[0], OnDevice):
            return recurrent_cell(*args)
        elif function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(args[0].device)
        elif function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(
            args[0], OnDevice
        ):
            table, index, *value = args
            parts = index if isinstance(index, tuple) else (index,)
            index = tuple(
                torch.as_tensor(part) if isinstance(part, np.ndarray | list) else part for part in parts
            )
            value = [v if isinstance(v, torch.Tensor) else torch.tensor(v, dtype=table.dtype) for v in value]
            args = (table, index, *value)
        return function(*args, **kwargs)


def recurrent_cell(inputs, state, input_weights, state_weights, input_bias, state_bias):
    """A GRU's step, or with a pair for `state` an LSTM's. A real device has fused ones."""
    is_gru = isinstance(state, torch.Tensor)
    new = torch.nn.functional.linear(inputs, input_weights, input_bias)
    old = torch.nn.functional.linear(state if is_gru else state[0], state_weights, state_bias)
    if is_gru:
        reset, keep, _ = (new + old).sigmoid().chunk(3, dim=1)
        return torch.lerp((new.chunk(3, dim=1)[2] + reset * old.chunk(3, dim=1)[2]).tanh(), state, keep)
    admit, keep, candidate, show = (new + old).chunk(4, dim=1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def fit(name, folder, data, **more):
    """Train the case `name` briefly, in its own subfolder. Any critic of it must be in `folder` already."""
    agent, given = CASES[name]
    given = given | {key: folder / given[key] for key in given.keys() & {"critic"}}
    settings = (
        {"epochs": 1, "progress": False, "baselines": False}
        | SMALL.get(agent, {})
        | BRIEF.get(agent, {})
        | given
    )
    return tkgrl.fit(agent, data, out=folder / name, **settings | more)


def live(name, folder, data, device_type="pretend"):
    """Train, reload, answer and grow on the device, and answer the same as the CPU does from that folder."""
    trained = fit(name, folder, data)
    run = tkgrl.load_run(trained.path)
    for model in (trained.model, run.model):
        assert {tensor.device.type for tensor in model.state_dict().values()} == {device_type}
    # Dates by the outlook need a fit, which is slow here and the same for all models.
    only = (
        None
        if name in ("recurrency", "know-evolve", "time")
        else ("predict", "explain", "relation", "support")
    )
    found, expected = answers(run, only), answers(tkgrl.load_run(run.path, device="cpu"), only)
    assert found.keys() == expected.keys()
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-3)
    if hasattr(run.model, "grown") and "critic" not in CASES[name][1]:
        run.with_events([("Newcomer", "greets", ENTITIES[0], "2024-04-02")]).explain("Newcomer", "greets")
    return run


def metered(name, folder, data):
    """`live`, and the traffic of an update of its first trained phase, and of ranking the test split."""
    epochs, run_epoch = [], Trainer._run_epoch

    def counting(trainer, phase, optimiser, rng):
        before, updates = TRAFFIC.copy(), trainer._at.updates
        report = run_epoch(trainer, phase, optimiser, rng)
        if optimiser:
            epochs.append({key: n / (trainer._at.updates - updates) for key, n in (TRAFFIC - before).items()})
        return report

    with patch.object(Trainer, "_run_epoch", counting):
        run = live(name, folder, data)
    traffic = {"update": epochs[0] if epochs else {}}
    if name in SAMPLING:  # The same random numbers must pick the same walks.
        on_cpu = fit(name, folder / "cpu", data, device="cpu")
        np.testing.assert_allclose(answers(run, ())["scores"], answers(on_cpu, ())["scores"], atol=0.01)
    if name in FORECASTERS:
        tester, before = Evaluator(data, "test"), TRAFFIC.copy()
        ranks = tester.measure_in_detail(run.model)[1]
        traffic["ranking"] = {key: n / len(tester.asked) for key, n in (TRAFFIC - before).items()}
        on_cpu = spanning_like(run.model.score, lambda *asked: run.model.log_probabilities(*asked))
        expected = tester.ranks_in_detail(on_cpu, np.asarray)
        np.testing.assert_array_equal(ranks.mean, expected.mean)
        np.testing.assert_array_equal(ranks.top, expected.top)
        np.testing.assert_allclose(ranks.probability, expected.probability)
    return traffic


def mix_devices():
    """The control, which must fail."""
    return torch.ones(2, device="pretend") + torch.ones(2)


def outcome_of(action, *arguments):
    try:
        return action(*arguments)
    except Exception:
        return {"fault": traceback.format_exc()}


def main(folder):
    warnings.simplefilter("ignore")
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("pretend")
    torch.pretend.manual_seed_all, torch.pretend._is_in_bad_fork = lambda seed: None, lambda: False
    torch.autograd.set_multithreading_enabled(False)  # Modes hold only in the thread that entered them.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    data = tkgrl.load_dataset(events())
    chosen = patch(
        "tkgrl.interfaces.forecaster.choose_device",
        lambda name: torch.device(name.replace("auto", "pretend:0")),
    )
    with chosen, Operations(), Functions():
        outcomes = {name: outcome_of(metered, name, folder, data) for name in CASES}
        print(json.dumps(outcomes | {"control": outcome_of(mix_devices)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
