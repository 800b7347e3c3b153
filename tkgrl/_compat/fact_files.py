"""The released `FactFiles`, over today's reader."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tkgrl.core.arrays import Ints
from tkgrl.core.errors import UserError
from tkgrl.data import name_files
from tkgrl.data.tables.layout import find_layout
from tkgrl.data.tables.options import ROLES, TableOptions


@dataclass
class FactFile:
    path: Path
    codes: Ints
    lines: Ints


@dataclass
class FactFiles:
    entities: dict[str, int] = field(default_factory=dict)
    relations: dict[str, int] = field(default_factory=dict)
    times: dict[str, int] = field(default_factory=dict)
    files: list[FactFile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: int = 0

    def read(self, path: Path) -> None:
        file = name_files.FolderFile(path, TableOptions(), len(ROLES))
        layout, numbered = find_layout(file, TableOptions(), in_folder=True), []
        numberings = (self.entities, self.relations, self.entities, self.times)
        for line, cells in file.full_rows(layout):
            texts = [file.clean(cells[position]) for position in layout.positions]
            if len(texts) < len(ROLES) or not (texts[1] and texts[3]):
                raise file.error(line, "expected subject, relation, object and time.")
            if all(texts):
                numbered.append(
                    [*(ids.setdefault(t, len(ids)) for ids, t in zip(numberings, texts, strict=True)), line]
                )
            else:
                self.skipped += 1
        if not numbered:
            raise UserError(f"{path} holds no facts. Copy the file again if it is cut short.")
        table = np.array(numbered, dtype=np.intc)
        self.files.append(FactFile(path, table[:, :4], table[:, 4]))

    def error(self, columns: list[int], code: int, cause: str) -> UserError:
        for file in self.files:
            for line in file.lines[(file.codes[:, columns] == code).any(axis=1)][:1]:
                return name_files.line_error(file.path, int(line), cause)
        return UserError(cause)
