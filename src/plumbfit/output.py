"""Writing files safely, and showing users' text safely."""

import os
import re
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from plumbfit.errors import InputError, OutputError

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORDS = (
    re.compile(r"(\w\w:[/\\]{1,2}[^\s:/]*:)(.{1,300})(?=@)"),  # as a path, a URL loses a slash
    re.compile(r"""(?i)((?:password|passwd|pwd)\s*(?:=|%3D)\s*)('[^']*'|\{[^}]*\}|[^\s&;'"]+)"""),
)


def printable(text: str) -> str:
    """One line of text, with anything that a terminal would obey spelt out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def without_passwords(text: str, address: str = "") -> str:
    """Text with no password of a URL or a connection string in it, nor any part of `address`'s.

    A driver splits a password with a bare @ or / in the wrong place, and may quote the pieces.
    """
    passwords = [match[2] for pattern in _PASSWORDS for match in pattern.finditer(address)]
    pieces = {piece for word in passwords for piece in (word, *re.split("[@/:?#&]", word))}
    for piece in sorted(filter(None, {*pieces, *map(unquote, pieces)}), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", "***", text, flags=re.IGNORECASE)
    for pattern in _PASSWORDS:
        text = pattern.sub(r"\1***", text)
    return text


def path_of(given: str | os.PathLike[str]) -> Path:
    """With ~ as the home folder."""
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise InputError(f"Expected the path of a file, not {given!r:.60}.")
    return Path(os.path.expanduser(given))


def scratch_copy(stream: IO[bytes], owner: object) -> Path:
    """A temporary file that lasts as long as its owner. It is closed, so Windows can reopen it."""
    descriptor, name = tempfile.mkstemp(prefix="plumbfit-")
    weakref.finalize(owner, _remove, name, os.getpid())
    with open(descriptor, "wb") as file:
        shutil.copyfileobj(stream, file)
    return Path(name)


def _remove(name: str, process: int) -> None:
    if process == os.getpid():  # and not a fork of it
        with suppress(OSError):
            os.unlink(name)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    given = path_of(path)
    target = Path(os.path.realpath(given))
    draft = target.with_name(f".plumbfit-{secrets.token_hex(6)}.tmp") if target.name else target
    try:
        if given.exists() and not given.is_file():  # a device or a pipe has nothing to lose
            with given.open("wb") as device:
                yield device
            return
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _unwritable(given, error) from error


@contextmanager
def locked(path: str | os.PathLike[str] | None) -> Iterator[None]:
    """Wait until no other process holds this path, and hold it. A process that dies lets go."""
    from filelock import FileLock

    target = None if path is None else Path(os.path.realpath(path_of(path)))
    if target is None or (target.exists() and not target.is_file()):
        yield
        return
    # The target cannot carry the lock itself, as `replacing` swaps it for another file.
    marker = target.with_name(f".{target.name}.lock")
    with ExitStack() as stack:
        try:
            target.parent.stat()  # or FileLock would create the folder
            stack.enter_context(FileLock(marker))
        except OSError as error:
            raise _unwritable(target, error) from error
        try:
            yield
        finally:
            # A waiter sees that its marker is gone, and makes a new one. Windows refuses this,
            # but there FileLock removes it.
            with suppress(OSError):
                marker.unlink()


def _unwritable(path: Path, error: OSError) -> OutputError:
    return OutputError(f"Cannot write {path}: {error.strerror or error}. Nothing was changed.")
