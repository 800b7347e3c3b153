"""Fetching a published benchmark into the user's cache."""

import hashlib
import sys
from pathlib import Path

import pooch

from tkgrl._utils.cache import cache_folder
from tkgrl._utils.errors import UserError
from tkgrl.data.catalog import Benchmark

_TIMEOUT_SECONDS = 30


def _intact(path: Path, checksum: str) -> bool:
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        if algorithm == "git":  # Git's blob hash, which pooch does not know.
            header = b"blob %d\0" % path.stat().st_size
            return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest() == expected
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


def _fetch(url: str, checksum: str, path: Path) -> None:
    def checked_download(url: str, temporary: str, cache: object) -> None:
        pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, temporary, cache)
        if not _intact(Path(temporary), checksum):
            raise UserError(f"{url} arrived with the wrong checksum and was discarded. Try again.")

    print(f"Downloading {url}", file=sys.stderr)
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")  # It would call the file unchecked, not knowing of the check above.
    try:
        pooch.retrieve(url, None, path.name, path.parent, downloader=checked_download)
    finally:
        logger.setLevel(level)


def download(benchmark: Benchmark) -> Path:
    """The folder of `benchmark` in the cache, after fetching each file that is missing or damaged."""
    folder = cache_folder() / benchmark.name
    folder.mkdir(parents=True, exist_ok=True)
    for name, checksum in benchmark.files.items():
        path = folder / name
        if path.exists() and _intact(path, checksum):
            continue
        path.unlink(missing_ok=True)
        try:
            _fetch(f"{benchmark.url}/{name}", checksum, path)
        except OSError as error:  # The errors of `requests` are of this kind too.
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"HTTP {status}" if status else error.strerror or "no connection"
            raise UserError(
                f"Could not download {name} of {benchmark.name} ({cause}). Check the network and the disk, "
                f"or put the files in $TKGRL_DATA/{benchmark.name}."
            ) from error
    return folder
