"""The public API, from its docstrings. To write it anew: python tests/support/reference.py"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import tkgrl

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
MODULES = ("tkgrl", "tkgrl.extend", "tkgrl.envs.sb3", "tkgrl.envs.tools")
OPENING = """# Python reference

This is the public API: the names in the `__all__` of the four modules below, with the members listed here.
Every later release keeps them working, as it does the commands, the flags that this manual shows and the
[Gymnasium environments](environment.md). Any other name is private, and may change."""

# The members that are public, for each class that has others too.
MEMBERS = {
    "Agent": "logits value",
    "AgentConfig": "",
    "Algorithm": "epoch",
    "Config": "defaults_for",
    "Dataset": "num_entities num_relations num_facts num_steps facts fingerprint split static",
    "Forecaster": "device phases score log_probabilities",
    "History": "of num_entities num_relations until facts steps snapshots degree latest_edges past_answers "
    "past_links answer_counts relation_counts object_counts pair_counts background_edges has_facts",
    "Reward": "pays_misses __call__",
    "Run": "path config metrics predict explain when watch with_events what_if without_events score evaluate "
    "curve environment policy faithfulness patterns outlook totals brief backtest_outlook check_outlook",
    "SB3VecEnv": "",
    "Surroundings": "nearest_edges",
}
CONSTRUCTED = {
    "Hop",
    "Optimisation",
    "Path",
    "Phase",
    "SB3VecEnv",
    "Support",
    "ToolEnv",
    "Update",
}  # By users.
TYPES = {
    "Actor": "The type of a policy as an algorithm gets it: a function from observations to a `Decision`.",
    "Bools": "The type of a NumPy array of booleans.",
    "Floats": "The type of a NumPy array of floats.",
    "Ints": "The type of a NumPy array of integers.",
    "Observation": "The type of [an environment's observation](environment.md): a dict of arrays.",
}


def members(name, kind):
    own = (base for base in kind.__mro__ if base.__module__.startswith("tkgrl"))
    found = (key for base in own for key, value in vars(base).items() if hasattr(value, "__get__"))
    return (
        MEMBERS[name].split() if name in MEMBERS else [key for key in dict.fromkeys(found) if key[0] != "_"]
    )


def entries(module):
    """The name, the value and the depth of each entry of `module`."""
    for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
        yield name, (value := getattr(module, name)), 0
        if inspect.isclass(value):
            yield from ((f"{name}.{member}", getattr(value, member), 1) for member in members(name, value))


def signature(name, value):
    """Without types or `self`. None for what users do not call."""
    if name not in CONSTRUCTED and not (inspect.isfunction(value) or inspect.ismethod(value)):
        return None
    listed = (each for each in inspect.signature(value).parameters.values() if each.name != "self")
    return inspect.Signature([each.replace(annotation=each.empty) for each in listed])


def undescribed(name, value):
    """The arguments or fields that the docstring of `value` leaves out."""
    text, given = inspect.getdoc(value) or "", list(getattr(signature(name, value), "parameters", ()))
    if (
        inspect.isclass(value) and dataclasses.is_dataclass(value) and name != "AgentConfig"
    ):  # Its flags have help.
        given += [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
    return [each for each in given if f"`{each}`" not in text and f"    {each}: " not in text] + (
        [] if text else ["itself"]
    )


def markdown(docstring):
    text = re.sub(r"\n {8}", " ", re.sub(r"(?m)^(Args|Attributes):\n", "", docstring))
    return re.sub(r"(?m)^ {4}(\w+): ", r"- `\1`: ", text)


def is_as_in_run(name, value):
    """An `Untrained` shares its questions with a `Run`, and its own docstring says so."""
    owner, _, member = name.partition(".")
    return owner == "Untrained" and member in MEMBERS["Run"].split() and getattr(tkgrl.Run, member) is value


def reference():
    parts = [OPENING]
    for module in map(import_module, MODULES):
        parts += [f"## `{module.__name__}`", module.__doc__]
        for name, value, depth in entries(module):
            if is_as_in_run(name, value):
                continue
            parts.append(f"{'#' * (3 + depth)} `{name}`")
            if (call := signature(name, value)) is not None:
                parts.append(f"`{name.rpartition('.')[2]}{call}`")
            parts.append(TYPES.get(name) or markdown(inspect.getdoc(value)))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
