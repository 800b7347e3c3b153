"""Where each of `torchrun`'s processes keeps a run.

Every machine keeps a copy at `--out`, so any of them may be lost, and any may be rank 0 after a restart. Of
the processes that see the same folder there, one writes it, and the others use a scratch folder.
"""

import atexit
import os
import secrets
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from tkgrl._utils.distributed import process_group, restarts
from tkgrl._utils.errors import UserError
from tkgrl._utils.files import PARTIAL_FILES, write_atomically
from tkgrl.runs.checkpoint import load_training_state
from tkgrl.runs.folder import RunFolder

_COPIED = (".json", ".safetensors")


def folder_of_process(out: str | os.PathLike[str] | None, resume: bool) -> tuple[Path, bool]:
    """Where this process keeps the run that goes to `out`, and whether that is to be resumed."""
    if out is None:
        raise UserError("Under torchrun, name the run folder with --out, so that a restart can find it.")
    group, folder = process_group(), RunFolder(out)
    if not _keeps(folder):
        folder = RunFolder(tempfile.mkdtemp(prefix="tkgrl-"))
        atexit.register(shutil.rmtree, folder.path, ignore_errors=True)
    has_restarted = any(group.gathered(restarts() > 0))
    if not (resume or has_restarted):
        group.on_all(folder.check_unused)
        return folder.path, False
    if (source := holder_of_furthest(folder)) is None:
        if resume and not has_restarted:
            group.on_all(folder.manifest)  # Says that there is no run.
        return folder.path, False
    files, subfolders = group.broadcast(_contents(folder) if group.rank == source else ({}, []), source)
    group.on_all(lambda: None if group.rank == source else _catch_up(folder, files, subfolders))
    return folder.path, True


def holder_of_furthest(folder: RunFolder) -> int | None:
    """The rank whose `folder` holds the copy that has come furthest, if any holds one."""
    copies = process_group().on_all(lambda: _progress(folder) if folder.started else None)
    held = {rank: copy for rank, copy in enumerate(copies) if copy is not None}
    if len({checksum for checksum, _ in held.values()}) > 1:
        raise UserError("The machines hold different runs at --out. Move one away, or choose another folder.")
    return max(held, key=lambda rank: held[rank][1], default=None)


def _keeps(folder: RunFolder) -> bool:
    """Whether this process is the one to write `folder`. Each tries to make one file there, rank 0 first."""
    group, is_new = process_group(), not folder.path.exists()
    claim = folder.path / PARTIAL_FILES.replace("*", group.broadcast(secrets.token_hex(8)))

    def claimed() -> bool:
        if folder.path.is_file():
            folder.check_unused()
        folder.path.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            claim.touch(exist_ok=False)
            return True
        return False

    group.on_all(lambda: group.is_main and claimed())
    keeps = group.on_all(lambda: group.is_main or claimed())[group.rank]
    if keeps:
        claim.unlink()
        if is_new:  # So that a run that is refused leaves nothing.
            folder.path.rmdir()
    return keeps


def _progress(folder: RunFolder) -> tuple[str, list[tuple[int, ...]]]:
    """Which run it is, and how far each of its trainings has come, in their order."""
    reached: list[tuple[int, ...]] = []
    for training in (folder, folder.with_critic(), folder.refit()):
        at = load_training_state(training) if training.state_file.exists() else None
        reached.append(() if at is None else (at.phase, at.epoch))
    reached.insert(2, (folder.finished,))
    return folder.manifest().checksum, [*reached, (folder.refit().weights_file.exists(),)]


def _contents(folder: RunFolder) -> tuple[dict[Path, bytes], list[Path]]:
    """The files of the run, and the subfolders that say what is asked of it even while they are empty."""
    saved = (path for path in folder.path.rglob("*") if path.suffix in _COPIED and path.is_file())
    subfolders = (path for path in (folder.refit_path, folder.epochs_path) if path.is_dir())
    files = {path.relative_to(folder.path): path.read_bytes() for path in saved}
    return files, [path.relative_to(folder.path) for path in subfolders]


def _catch_up(folder: RunFolder, files: dict[Path, bytes], subfolders: list[Path]) -> None:
    """In the order in which training writes them, so a copy that is cut short claims no more than it has."""
    if not folder.started:
        folder.check_unused()
    first = [folder.names_file.name, folder.facts_file.name, folder.manifest_file.name]
    turns = {
        name: turn for turn, name in enumerate([*first, "", folder.state_file.name, folder.metrics_file.name])
    }
    for name in sorted(files, key=lambda name: turns.get(name.name, turns[""])):
        (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder.path / name, files[name])
    for name in subfolders:
        (folder.path / name).mkdir(exist_ok=True)
