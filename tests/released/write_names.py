"""Write the names, arguments and flags of a release. Run it once, with that release of tkgrl on the path:

python tests/released/write_names.py tests/released/names-0.1.0.json
"""

import ast
import contextlib
import dataclasses
import inspect
import json
import sys
import textwrap
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import tkgrl
from tkgrl.cli.command import Parser
from tkgrl.registry import FORECASTERS, forecaster_class

PLAIN = (bool, int, float, str, type(None))


def public(names):
    return sorted({name for name in names if not name.startswith("_")})


def arguments(function):
    """Such as ["run", "top=10", "*", "device='auto'", "**settings"]. Only a plain default is written out."""
    listed = []
    for parameter in inspect.signature(getattr(function, "py_func", function)).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(item[0] == "*" for item in listed):
            listed.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = repr(parameter.default) if isinstance(parameter.default, PLAIN) else "..."
        listed.append(stars + parameter.name + f"={default}" * (parameter.default is not parameter.empty))
    return listed


def attributes(kind):
    """The names that tkgrl's own code gives a class or its instances."""
    names = []
    for base in kind.__mro__:
        if base.__module__.startswith("tkgrl"):
            names += [*vars(base), *inspect.get_annotations(base)]
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
                stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
                if stored and getattr(node.value, "id", "") == "self":
                    names.append(node.attr)
                elif isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
                    names += [line.target.id for line in node.body if isinstance(line, ast.AnnAssign)]
    return public(names)


def described(value):
    """A function's arguments, a class's members with theirs, or None for any other value."""
    if inspect.isclass(value) and value.__module__.startswith("tkgrl"):
        members = dict.fromkeys(attributes(value))
        for name in (*members, "__call__"):
            if inspect.isfunction(getattr(value, name, None)) or inspect.ismethod(getattr(value, name, None)):
                members[name] = arguments(getattr(value, name))
        if not getattr(value, "_is_protocol", False):
            with contextlib.suppress(ValueError):  # An exception that has no constructor of its own.
                members["()"] = arguments(value)
        return members
    return arguments(value) if inspect.isfunction(getattr(value, "py_func", value)) else None


def modules():
    """For each module what it defines, and under "imports" the home of each name that it takes from tkgrl."""
    root, found = Path(tkgrl.__file__).parent, {}
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root.parent).with_suffix("").parts
        module = import_module(".".join(part for part in parts if part != "__init__"))
        defined, imports = list(getattr(module, "__all__", [])), {}
        for node in ast.parse(file.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined.append(node.name)
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
                defined += [name.id for name in names if isinstance(name.ctx, ast.Store)]
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("tkgrl"):
                imports |= {alias.name: node.module for alias in node.names}
        names = {name: described(getattr(module, name)) for name in public(defined) if hasattr(module, name)}
        found[module.__name__] = names | {"imports": imports}
    return found


def parser_of(*command):
    """The parser that a command reads its flags with."""
    found = []

    def keep(parser, _):
        found.append(parser)
        raise tkgrl.UserError("The flags were listed")

    with patch.object(Parser, "read", keep), patch("sys.stderr"):
        import_module(f"tkgrl.{command[0]}").main(list(command[1:]))
    return found[0]


def flags(parser):
    """For each flag or positional argument: where its value goes, how many it takes, and which."""
    return {
        flag: [action.dest, action.nargs, action.choices and list(action.choices), repr(action.default)]
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def snapshot():
    verbs = ("train", "evaluate", "predict", "explain", "compare", "tune", "describe")
    configs = {name: forecaster_class(name).config_class for name in FORECASTERS}
    commands = {verb: flags(parser_of(verb)) for verb in verbs}
    for agent in FORECASTERS:
        own = flags(parser_of("train", "--agent", agent))
        commands[f"train --agent {agent}"] = {
            flag: about for flag, about in own.items() if commands["train"].get(flag) != about
        }
    return {
        "modules": modules(),
        "commands": commands,
        "defaults": {name: dataclasses.asdict(config()) for name, config in configs.items()},
        "configs": {"shipped": sorted(path.stem for path in Path(tkgrl.__file__).parent.glob("configs/*"))},
    }


if __name__ == "__main__":
    sections = (
        f'"{title}": {{\n' + ",\n".join(f'"{key}": {json.dumps(row)}' for key, row in rows.items()) + "\n}"
        for title, rows in snapshot().items()
    )
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")
