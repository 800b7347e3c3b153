"""Under `torchrun`, each other process works in a scratch copy of the main one's folder."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from tkgrl.core.distributed import process_group, restarts
from tkgrl.core.errors import UserError
from tkgrl.runs.folder import RunFolder


def folder_of_process(out: str | os.PathLike[str] | None, resume: bool) -> tuple[Path, bool]:
    """Where this process keeps the run that goes to `out`, and whether that is to be resumed."""
    if out is None:
        raise UserError("Under torchrun, name the run folder with --out, so that a restart can find it.")
    folder, files = RunFolder(out), {}
    resume = process_group().broadcast(resume or (restarts() > 0 and folder.started))
    if process_group().is_main and resume:
        saved = (path for path in folder.path.rglob("*") if path.suffix in (".json", ".safetensors"))
        files = {path.relative_to(folder.path): path.read_bytes() for path in saved}
    files, refits = process_group().broadcast((files, folder.refit_path.exists()))
    if process_group().is_main:
        return folder.path, resume
    mirror = RunFolder(tempfile.mkdtemp(prefix="tkgrl-"))
    atexit.register(shutil.rmtree, mirror.path, ignore_errors=True)
    if refits:
        mirror.refit_path.mkdir()
    for name, content in files.items():
        (mirror.path / name).parent.mkdir(parents=True, exist_ok=True)
        (mirror.path / name).write_bytes(content)
    return mirror.path, resume
