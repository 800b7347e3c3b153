"""Questions and transcripts as JSON Lines, which any trainer reads."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.files import checked_path, write_atomically
from tkgrl.envs.tools.env import ToolEnv

_START = b'{"index": '  # Of each line.


def write_questions(env: ToolEnv, file: str | os.PathLike[str]) -> None:
    """Write each question's `index`, its `question` in words, and its true `answers`, one JSON object a line.

    Args:
        env: Whose questions.
        file: A `.jsonl` file. Only one of questions or transcripts is replaced.
    """
    if not isinstance(env, ToolEnv):
        raise UserError(f"env must be a ToolEnv, not {quoted(env)}.")
    questions = env._questions
    records = (
        {
            "index": index,
            "question": questions.prompt(index, env._max_calls),
            "answers": sorted(
                {questions.wording.entities[answer] for answer in questions.true_answers(index)}
            ),
        }
        for index in range(env.num_questions)
    )
    write_records(checked_lines_file(file), records)


def checked_lines_file(path: object) -> Path:
    """Where records are to go. It is refused at once if that would fail, or replace a table of the user's."""
    file = checked_path(path, "The file")
    if file.suffix.lower() != ".jsonl" or not file.parent.is_dir() or file.is_dir():
        raise UserError(f"{file} must end in .jsonl, and be in a folder that exists.")
    if file.exists():
        with file.open("rb") as stream:
            first = stream.readline()
        if first and not (
            first.startswith(_START) and (b'"question": ' in first or b'"messages": ' in first)
        ):
            raise UserError(
                f"{file} exists and holds something else, so it is not replaced. Choose another name."
            )
    return file


def write_records(file: Path, records: Iterable[dict[str, Any]]) -> None:
    write_atomically(file, "".join(f"{json.dumps(record)}\n" for record in records).encode())
