"""Write down what the manual of a release shows: its names with their arguments, its flags and its configs.

Run it once, in a checkout of that release:

    PYTHONPATH=.:tests python PATH/TO/write_interface.py PATH/TO/interface-2.json
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

from support import reference

import tkgrl
from tkgrl.__main__ import main
from tkgrl.registry import FORECASTERS

VERBS = [
    "train",
    "evaluate",
    "predict",
    "explain",
    "outlook",
    "serve",
    "compare",
    "tune",
    "pretrain",
    "describe",
]
COMMANDS = [*VERBS, *(f"train --agent {agent}" for agent in FORECASTERS)]
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9]*(?:-[a-z0-9]+)*(?![\w\[])")
PLAIN = (bool, int, float, str, type(None))


def arguments(signature):
    """Such as ["run", "top=10", "*", "device='auto'", "**settings"]. Only a plain default is written out."""
    listed = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(item[0] == "*" for item in listed):
            listed.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = repr(parameter.default) if isinstance(parameter.default, PLAIN) else "..."
        listed.append(
            stars + parameter.name + ("" if parameter.default is parameter.empty else f"={default}")
        )
    return listed


def public_names():
    """Each name of the Python reference with its arguments, or with None if users do not call it."""
    names = {}
    for module in map(import_module, reference.MODULES):
        for name, value, _ in reference.entries(module):
            signature = reference.signature(name, value)
            names[f"{module.__name__}.{name}"] = None if signature is None else arguments(signature)
            if inspect.isclass(value) and dataclasses.is_dataclass(value):
                described = inspect.getdoc(value)
                fields = (field.name for field in dataclasses.fields(value))
                shown = [
                    field for field in fields if f"`{field}`" in described or f"    {field}: " in described
                ]
                names |= {f"{module.__name__}.{name}.{field}": None for field in shown}
    return names


@cache
def flags_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as help_text, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    return set(FLAG.findall(" ".join(re.findall(r"(?m)^ +(-\S+(?: \S+)*)", help_text.getvalue()))))


def manual(root):
    pages = (root / "README.md", *sorted(root.glob("docs/*.md")))
    return {page.stem: page.read_text(encoding="utf-8") for page in pages}


def interface(root):
    shown = set(FLAG.findall(" ".join(manual(root).values())))
    flags = {command: flags_of(command) & shown for command in COMMANDS}
    return {
        "names": public_names(),
        "flags": {
            command: sorted(own - flags["train"] if "--agent" in command else own)
            for command, own in flags.items()
        },
        "configs": {"shipped": sorted(path.stem for path in root.glob("tkgrl/configs/*.toml"))},
    }


if __name__ == "__main__":
    sections = (
        f'"{title}": {{\n' + ",\n".join(f'"{key}": {json.dumps(row)}' for key, row in rows.items()) + "\n}"
        for title, rows in interface(Path(tkgrl.__file__).parent.parent).items()
    )
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")
