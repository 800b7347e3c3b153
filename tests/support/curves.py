"""Reading the curves of runs, and comparing two runs."""

import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator


def events(folder):
    accumulator = EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return {tag: accumulator.Tensors(tag) for tag in accumulator.Tags()["tensors"]}


def curves(folder):
    timeless = (
        item for item in events(folder).items() if "second" not in item[0] and "hparams" not in item[0]
    )
    return {tag: [(point.step, point.tensor_proto) for point in points] for tag, points in timeless}


def assert_same_run(ours, expected):
    torch.testing.assert_close(ours.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)
    assert ours.metrics["test"] == expected.metrics["test"]
    assert ours.metrics["valid"] == expected.metrics["valid"]
