"""What the stored runs answered when they were released."""

import json

import numpy as np
import pytest
from released.write_runs import answers

from support.folders import STORED
from tkgrl.interfaces.abilities import GivesTimes

FORMATS = ("format-1", "format-2")
ANSWERS = {
    f"{version}/{name}": answered
    for version in FORMATS
    for name, answered in json.loads((STORED / version / "answers.json").read_text(encoding="utf-8")).items()
}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_answers(run, expected, tolerance=1e-4):
    found = answers(run, expected)
    assert found.keys() == expected.keys()
    assert np.ptp(expected["scores"]) > 0.1
    np.testing.assert_allclose(found.pop("scores"), expected["scores"], atol=tolerance, rtol=0)
    if "when" in found and not isinstance(run.model, GivesTimes):
        # Those rates are no part of the run. Processors round their training apart, which can tip a day.
        days, then = np.array([found.pop("when"), expected["when"]], "datetime64[D]").astype(int)
        assert np.abs(days - then).sum() <= 1
    for question, answer in found.items():
        assert answer == pytest.approx(expected[question], abs=tolerance)
