"""The files that commands write beside what they print."""

from pathlib import Path

from tkgrl.core.errors import UserError
from tkgrl.core.files import write_atomically
from tkgrl.core.progress import say


def target(name: str | None, *suffixes: str) -> Path | None:
    """The file to write. A slip of the hand must not replace the user's data."""
    if name is None:
        return None
    path = Path(name).expanduser()
    if path.is_dir() or (path.is_file() and path.suffix.lower() not in suffixes):
        raise UserError(
            f"{path} exists and is no {suffixes[0]} file, so it is not replaced. Choose another name."
        )
    return path


def save_text(text: str, path: Path) -> None:
    """A failure leaves any old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode())
    say(f"Wrote {path}")
