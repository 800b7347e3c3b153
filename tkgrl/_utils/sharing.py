"""Large arrays that the processes on one machine build once, and then all read from the same memory."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

_JOINED: list[tuple[Path, int]] = []  # The folder through which they share, and how many they are.


def is_sharing() -> bool:
    return bool(_JOINED)


@contextmanager
def sharing(folder: Path, processes: int) -> Iterator[None]:
    """Within the block, share through the empty `folder` with as many `processes`. The last removes it."""
    _JOINED.append((folder, processes))
    try:
        yield
    finally:
        _JOINED.pop()
        with FileLock(folder / "left.lock"):
            last = _counted(folder / "left") == processes
        if last:
            shutil.rmtree(folder, ignore_errors=True)


def shared(name: str | None, build: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """The arrays that `build` makes. The first process to ask for a `name` builds them for all."""
    if name is None or not _JOINED:
        return build()
    folder, processes = _JOINED[-1]
    subfolder = folder / hashlib.sha256(name.encode()).hexdigest()
    with FileLock(subfolder.with_suffix(".lock")):
        if not (subfolder / "readers").exists():
            subfolder.mkdir(exist_ok=True)
            for number, array in enumerate(build()):
                np.save(subfolder / f"{number:02}.npy", array)
        arrays = [np.asarray(np.load(file, mmap_mode="c")) for file in sorted(subfolder.glob("*.npy"))]
        # A mapped file outlives its name, so even a process that is killed leaves nothing large behind.
        if _counted(subfolder / "readers") >= processes:
            with suppress(PermissionError):  # Windows keeps it.
                shutil.rmtree(subfolder)
    return arrays


def _counted(tally: Path) -> int:
    """Add one to the count in that file."""
    with tally.open("ab") as file:
        file.write(b".")
        return file.tell()
