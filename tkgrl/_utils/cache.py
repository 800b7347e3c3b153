"""Arrays that are worked out once, kept in the user's cache, and then mapped from the disk.

An entry's name must say all that its arrays depend on, so none is ever stale. Whatever goes wrong with the
cache, the arrays are built as if it were not there. Processes that map one entry share its memory.
"""

import hashlib
import io
import json
import mmap
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from tkgrl._utils.errors import UserError, quoted

Arrays = Sequence[np.ndarray]

_DEFAULT_GIGABYTES = 10.0
_LONGEST_WAIT = 120  # Seconds, for another process that is building the same entry.
_LEAST_MAPPED = 4_000_000  # Bytes. Each map keeps a file open, so a small entry is read whole.
_ALIGNMENT, _CHUNK = 64, 1 << 20
_HEAD = 8192  # Bytes at the start of an entry, for its checksum and the type and shape of each array.


def cache_folder() -> Path:
    """`$TKGRL_CACHE`, or else the system's cache folder for this user."""
    return Path(os.environ.get("TKGRL_CACHE") or platformdirs.user_cache_dir("tkgrl")).expanduser()


def cached(name: str | None, build: Callable[[], Arrays]) -> Arrays:
    """The arrays that `build` makes, from the cache if it has them. Without a `name` they are not kept."""
    if name is None or (folder := _private_folder()) is None:
        return build()
    entry = folder / hashlib.sha256(f"{_source_digest()} {name}".encode()).hexdigest()
    if (kept := _read(entry)) is not None:
        return kept
    with _building(entry):
        if (kept := _read(entry)) is not None:
            return kept
        built = build()
        with suppress(OSError):
            _write(entry, built)
    return _read(entry) or built  # As a map, the system can take its memory back.


def cached_json(name: str | None, build: Callable[[], Any]) -> Any:
    """The same for plain data."""
    [text] = cached(name, lambda: [np.frombuffer(json.dumps(build()).encode(), dtype=np.uint8)])
    return json.loads(text.tobytes())


@cache
def _source_digest() -> str:
    """Another version of the code may work out other arrays."""
    sources = (file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _most_bytes() -> float:
    stated = os.environ.get("TKGRL_CACHE_GB") or _DEFAULT_GIGABYTES
    with suppress(ValueError):
        if float(stated) >= 0:
            return float(stated) * 1e9
    raise UserError(f"TKGRL_CACHE_GB must be a number such as 10, or 0 for no cache; not {quoted(stated)}.")


def _private_folder() -> Path | None:
    """The entries' folder, if the cache is on and no other user can get into it."""
    if not _most_bytes():
        return None
    folder = cache_folder() / "indexes"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.name == "posix" and folder.stat().st_uid != os.geteuid():
            return None
        if os.name == "posix" and folder.stat().st_mode & 0o077:
            folder.chmod(folder.stat().st_mode & 0o700)
    except OSError:
        return None
    return folder


@contextmanager
def _building(entry: Path) -> Iterator[None]:
    """Wait for any other process that is building `entry`. That only saves work, so it may fail."""
    lock = entry.with_suffix(".lock")
    with ExitStack() as held:
        with suppress(OSError):  # A timeout is one too.
            held.enter_context(filelock.FileLock(lock, _LONGEST_WAIT))
        yield
    with suppress(OSError):
        lock.unlink()


def _read(entry: Path) -> Arrays | None:
    """None if it is missing or damaged. The kernels trust these arrays, so every byte is checked."""
    try:
        with entry.open("rb") as file:
            stated, checksum = file.read(4), zlib.crc32(entry.name.encode())
            for chunk in iter(lambda: file.read(_CHUNK), b""):
                checksum = zlib.crc32(chunk, checksum)
            if stated != checksum.to_bytes(4):
                return None
            content = _content(file)
    except OSError:
        return None
    with suppress(OSError):
        os.utime(entry)  # The longest unused go first.
    layout = json.loads(bytes(content[4:_HEAD]))
    return [np.ndarray(shape, dtype, content, start) for dtype, shape, start in layout]


def _content(file: io.BufferedReader) -> mmap.mmap | np.ndarray:
    """Writable like freshly built arrays, so that the same compiled code serves. The file stays as it is."""
    if file.tell() >= _LEAST_MAPPED:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    file.seek(0)
    return np.fromfile(file, dtype=np.uint8)


def _write(entry: Path, arrays: Arrays) -> None:
    layout, pieces, size = [], list[bytes | np.ndarray](), _HEAD
    for array in arrays:
        layout.append((array.dtype.str, array.shape, size))
        padding = bytes(-array.nbytes % _ALIGNMENT)
        pieces += [array.ravel().view(np.uint8), padding]
        size += array.nbytes + len(padding)
    head = json.dumps(layout).encode().ljust(_HEAD - 4)
    if len(head) > _HEAD - 4 or not _make_room(entry.parent, size):
        return
    checksum = zlib.crc32(entry.name.encode())
    for piece in (head, *pieces):
        checksum = zlib.crc32(memoryview(piece), checksum)  # type: ignore[arg-type]
    descriptor, partial = tempfile.mkstemp(".partial", dir=entry.parent)  # Only its owner can read it.
    try:
        with os.fdopen(descriptor, "wb") as file:
            for piece in (checksum.to_bytes(4), head, *pieces):
                file.write(piece)  # type: ignore[arg-type]
        Path(partial).replace(entry)
    finally:
        Path(partial).unlink(missing_ok=True)


def _make_room(folder: Path, needed: int) -> bool:
    """Delete the longest unused files until `needed` bytes fit, unless they never would.

    The cache also keeps to half of the room that it could have on its disk.
    """
    files = []
    for file in folder.iterdir():
        with suppress(FileNotFoundError):  # Another process has just deleted it.
            files.append((file.stat().st_mtime, file.stat().st_size, file))
    used = sum(size for _, size, _ in files)
    most = min(_most_bytes(), (used + shutil.disk_usage(folder).free) / 2)
    if needed > most:
        return False
    for _, size, file in sorted(files):
        if used + needed <= most:
            break
        with suppress(PermissionError):  # Windows keeps a file that is mapped.
            file.unlink(missing_ok=True)
            used -= size
    return used + needed <= most
