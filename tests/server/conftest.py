import pytest
from support.serving import ROWS, serving

import tkgrl


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    folder, given = tmp_path_factory.mktemp("served"), {"epochs": 0, "progress": False, "baselines": False}
    return {name: tkgrl.fit(name, ROWS, out=folder / name, **given) for name in ("pathsum", "titer", "ftag")}


@pytest.fixture(scope="module")
def port(runs):
    with serving(runs) as port:
        yield port
