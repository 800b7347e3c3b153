"""The lines of a text file, plain or gzipped."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.data.tables.source import Source


class LineSource(Source):
    line_word = "line"

    def __init__(self, path: Path, encoding: str | None) -> None:
        super().__init__(str(path))
        self._path, self._gzipped = path, path.suffix.lower() == ".gz"
        self._encoding = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        opener: Any = partial(gzip.open, self._path, "rt") if self._gzipped else self._path.open
        try:
            with opener(encoding=self._encoding.replace("utf-8", "utf-8-sig"), newline="") as file:
                yield file
        except UnicodeError:
            raise self._wrong_encoding() from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise UserError(f"{self.name} is cut short or is not gzip data. Copy it again.") from None

    def _lines(self) -> Iterator[str]:
        with self._opened() as file:
            for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), 1):
                if "\0" in line:
                    raise self._wrong_encoding()
                if len(line) > limits.LINE_CHARACTERS:
                    raise self.error(number, f"longer than {limits.LINE_CHARACTERS:,} characters, the limit.")
                yield line

    def _wrong_encoding(self) -> UserError:
        return UserError(
            f"{self.name} is not {self._encoding.upper()} text. Name its encoding with --encoding: Excel "
            "on Windows writes CSV as cp1252 in the West, and Unicode text as utf-16."
        )
