"""The public API is what its reference says, is all that the examples need, and refuses junk in words."""

import ast
import inspect
from importlib import import_module

import gymnasium
import pytest
from support import reference
from support.folders import ROOT
from support.graphs import TwoPhase, dataset_of, random_facts

import tkgrl


def test_the_reference_is_in_step_with_the_code():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.reference(), (
        "Run tests/support/reference.py"
    )


@pytest.mark.parametrize("module", reference.MODULES)
def test_every_argument_is_described(module):
    entries = (entry for entry in reference.entries(import_module(module)) if entry[0] not in reference.TYPES)
    missing = {name: reference.undescribed(name, value) for name, value, _ in entries}
    assert missing
    assert not {name: left for name, left in missing.items() if left}
    assert reference.undescribed("bare", lambda first: None) == ["first", "itself"]


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_the_examples_use_only_public_names(example):
    used = set()
    for node in ast.walk(ast.parse(example.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tkgrl"):
            used |= {(node.module, alias.name) for alias in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "tkgrl":
            used.add(("tkgrl", node.attr))
    assert used <= {(module, name) for module in reference.MODULES for name in import_module(module).__all__}


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """Each public function, with arguments under which it works."""
    data = dataset_of(random_facts(0))
    run = tkgrl.fit("recurrency", data, out=tmp_path_factory.mktemp("run"), epochs=0, progress=False)
    asked = {"subject": data.entities[0], "relation": data.relations[0]}
    trained = {"agent": TwoPhase, "dataset": data, "epochs": 0}
    env = gymnasium.make("tkgrl/TemporalWalk-v0", dataset=data, hops=1)
    return {
        "load_dataset": (tkgrl.load_dataset, {"source": data}),
        "load_run": (tkgrl.load_run, {"path": run.path}),
        "fit": (tkgrl.fit, trained | {"baselines": False}),
        "tune_settings": (
            tkgrl.tune_settings,
            trained | {"out": "study", "trials": 1, "space": {"rate": [0.1]}},
        ),
        "compare_runs": (tkgrl.compare_runs, {"runs": [run]}),
        "evaluate_policy": (tkgrl.evaluate_policy, {"policy": lambda seen: seen["mask"], "env": env}),
        "predict": (run.predict, asked),
        "explain": (run.explain, asked),
        "watch": (run.watch, {"queries": [("subject", "relation"), tuple(asked.values())]}),
        "with_events": (run.with_events, {"events": [(*asked.values(), data.entities[1], 30)]}),
        "score": (run.score, {"queries": [[0, 0, 5]]}),
        "evaluate": (run.evaluate, {}),
        "faithfulness": (run.faithfulness, {"sample": 2}),
        "patterns": (run.patterns, {"sample": 1}),
    }


CALLS = (
    "load_dataset load_run fit tune_settings compare_runs evaluate_policy predict explain watch with_events"
)
JUNK = [None, -1, 1.5, float("nan"), "", "no\0such", b"bytes", [], [None], {"a": 1}, object(), str]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tkgrl.DataWarning")
@pytest.mark.parametrize("name", [*CALLS.split(), "score", "evaluate", "faithfulness", "patterns"])
def test_any_value_of_any_argument_works_or_is_refused_in_words(name, calls, tmp_path_factory, monkeypatch):
    (function, good), raw = calls[name], {}
    monkeypatch.chdir(tmp_path_factory.mktemp("call"))
    function(**good)
    for parameter in inspect.signature(function).parameters.values():
        for junk in JUNK if parameter.kind is not parameter.VAR_KEYWORD else ():
            monkeypatch.chdir(tmp_path_factory.mktemp("call"))
            try:
                function(**good | {parameter.name: junk})
            except tkgrl.UserError:
                pass
            except Exception as error:
                raw[f"{parameter.name}={junk!r}"] = repr(error)
    assert not raw
