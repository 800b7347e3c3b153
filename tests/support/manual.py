"""The manual's examples: finding them, running them, and comparing what they print with what the page shows.

An example is an `sh` or `python` block. A `text` block right after it is a part of what it prints, in which a
line of "..." stands for any lines. A `console` block is one that cannot run here, such as a server's.
"""

import contextlib
import io
import math
import re
import runpy
import shlex
import sys
from typing import NamedTuple
from unittest.mock import patch

from support.folders import ROOT
from tkgrl.__main__ import main

PAGES = {
    page.stem: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
EXAMPLE = re.compile(r"```(sh|python)\n((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```\n)?")
# What training gives differs a little between processors, so a number with decimals or a percentage need
# only be near. All other text, names, dates and counts must be the same.
MEASURED = re.compile(r"[-+]?\d+\.\d+(?:e-\d+)?(?: s\b|%)?|\d+%")


class Example(NamedTuple):
    language: str
    code: str
    shown: str


def examples(page):
    return [Example(*parts) for parts in EXAMPLE.findall(PAGES[page])]


def run_command(line):
    """Installing is left to CI, and `torchrun` itself to its own tests."""
    line = re.sub(r"^(torchrun .*|python) -m tkgrl\.", "tkgrl ", line.strip())
    program, *arguments = shlex.split(line, comments=True)
    if program == "python":
        with patch.object(sys, "argv", arguments):
            runpy.run_path(ROOT / arguments[0], run_name="__main__")
    elif program not in ("pip", "pytest"):
        assert (program, main(arguments)) == ("tkgrl", 0), line


def printed_by(example, names):
    """Standard output and standard error together, as a terminal shows them. `names` last for a page."""
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        if example.language == "python":
            exec(example.code, names)
        else:
            for line in re.split(r"\n|&&", example.code.strip()):
                run_command(line)
    return output.getvalue()


def is_near(shown, printed):
    if shown.endswith(" s"):  # A time.
        return printed.endswith(" s")
    expected, actual = (float(number.rstrip("% s")) for number in (shown, printed))
    is_fraction = abs(expected) < 1 and re.search(r"\.\d{3}", shown)
    return math.isclose(expected, actual, rel_tol=0.1, abs_tol=0.03 if is_fraction else 3)


def same_line(shown, printed):
    words = [MEASURED.sub("#", line).split() for line in (shown, printed)]
    return words[0] == words[1] and all(map(is_near, MEASURED.findall(shown), MEASURED.findall(printed)))


def is_shown_by(shown, printed):
    """Whether each stretch of the lines `shown` is among those `printed`, in order."""
    lines, position = printed.splitlines(), 0
    for stretch in re.split(r"(?m)^\.\.\.\n", shown):
        wanted = stretch.splitlines()
        starts = range(position, len(lines) - len(wanted) + 1)
        start = next((start for start in starts if all(map(same_line, wanted, lines[start:]))), None)
        if start is None:
            return False
        position = start + len(wanted)
    return True
