"""Writing files so that a failed or interrupted run leaves the earlier one whole."""

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_drafts: set[Path] = set()


def check_writable(path: Path) -> None:
    """Raise an OSError that says why, if no file can be written at `path`."""
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file name.")
    if path.exists() and not path.is_file():
        return
    folder = path.resolve().parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {folder} is read-only.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once the block has run to its end.

    Blocks may be nested, so that no file is replaced until all are written.
    """
    check_writable(path)
    if path in _drafts or (path.exists() and not path.is_file()):  # or a pipe, such as /dev/stdout
        yield path
        return
    target = path.resolve()
    draft = target.with_name(f".{uuid4().hex[:8]}.{target.name[-50:]}")
    try:
        with _removed_at_end(draft):
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise type(error)(f"Cannot write {path}: {os.strerror(error.errno)}.") from None


@contextmanager
def _removed_at_end(draft: Path) -> Iterator[None]:
    """Remove the draft after the block, or when a signal ends the process and no `finally` runs."""
    main = threading.current_thread() is threading.main_thread()
    taken = [stop for stop in _STOP_SIGNALS if main and signal.getsignal(stop) is signal.SIG_DFL]
    _drafts.add(draft)
    for stop in taken:
        signal.signal(stop, _clean_up_and_stop)
    try:
        yield
    finally:
        draft.unlink(missing_ok=True)
        _drafts.discard(draft)
        for stop in taken:
            signal.signal(stop, signal.SIG_DFL)


def _clean_up_and_stop(stop: int, _: Any) -> None:
    for draft in list(_drafts):
        draft.unlink(missing_ok=True)
    signal.signal(stop, signal.SIG_DFL)
    signal.raise_signal(stop)
