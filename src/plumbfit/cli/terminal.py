"""How commands speak: results on stdout, one message on stderr, and no tracebacks."""

import functools
import json
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, NoReturn, ParamSpec

import typer

from plumbfit.errors import InputError, PlumbfitError, PlumbfitWarning
from plumbfit.output import path_of, printable, replacing, without_passwords

if TYPE_CHECKING:
    import polars as pl

    from plumbfit.model import Model

Options = ParamSpec("Options")

_MISSED, _BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED, _TERMINATED = 1, 2, 130, 141, 143


class ThresholdMissedError(Exception):
    """The command did its work, and the result is not as good as was asked."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does, so that no draft, lock or copy of the data is left."""


def terminate(*_: object) -> NoReturn:
    raise Terminated


def speaking(command: Callable[Options, None]) -> Callable[Options, None]:
    @functools.wraps(command)
    def run(*args: Options.args, **kwargs: Options.kwargs) -> None:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", PlumbfitWarning)
                command(*args, **kwargs)
                sys.stdout.flush()
        except ThresholdMissedError as missed:
            _say_warnings(caught)
            _say("failed", str(missed))
            raise typer.Exit(_MISSED) from None
        except BrokenPipeError:
            _abandon_stdout()
            raise typer.Exit(_PIPE_CLOSED) from None
        except (PlumbfitError, OSError, MemoryError) as error:
            if not isinstance(error, PlumbfitError):
                _abandon_stdout()
            refuse(str(error) or "Out of memory. Use fewer terms, or a larger machine.")
        except KeyboardInterrupt as stop:
            sys.unraisablehook = lambda _: None  # a driver that was cut off fails as it tidies up
            _say("stopped", "Interrupted. No file was left half written.")
            raise typer.Exit(_TERMINATED if type(stop) is Terminated else _INTERRUPTED) from None
        _say_warnings(caught)

    return run


def _say_warnings(caught: list[warnings.WarningMessage]) -> None:
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _say("warning", message)


def refuse(message: str) -> NoReturn:
    _say("error", message)
    raise typer.Exit(_BAD_INPUT) from None


def _say(kind: str, message: str) -> None:
    print(f"plumbfit: {kind}: {printable(without_passwords(message))}", file=sys.stderr)


def _abandon_stdout() -> None:
    """Or Python would fail again as it flushes on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def print_json(figures: Mapping[str, object]) -> None:
    from plumbfit.text.figures import plain

    print(json.dumps(plain(figures), default=str))


def print_model(model: "Model", as_json: bool) -> None:
    print(json.dumps(model.to_dict(), allow_nan=False) if as_json else model.summary())


def print_preface(text: str, as_json: bool) -> None:
    """Text that comes before a model. It goes to stderr when stdout must be one JSON object."""
    print(f"{text}\n", file=sys.stderr if as_json else sys.stdout)


@contextmanager
def whole_output(path: Path | None) -> Iterator[IO[bytes]]:
    """A seekable file, which goes to the path, or to stdout, only once it is complete."""
    path = None if str(path) == "-" else path
    if path and (path.is_file() or not path.exists()):
        with replacing(path) as file:
            yield file
        return
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        if path:
            with replacing(path) as device:
                shutil.copyfileobj(spool, device)
        elif sys.stdout.isatty():
            for line in spool:
                print("\t".join(map(printable, line.decode().rstrip("\n").split("\t"))))
        else:
            shutil.copyfileobj(spool, sys.stdout.buffer)


def print_table(table: "pl.DataFrame", as_json: bool, path: Path | None = None) -> None:
    """As one JSON object with a list for each column; or as CSV, or as `path`'s suffix says."""
    from plumbfit.export.writing import write_table

    if as_json:
        print_json(table.to_dict(as_series=False))
        return
    with whole_output(path) as output:
        write_table(table, output, path)


def check_model_path(path: Path | None) -> None:
    from plumbfit.sources.paths import DATA_SUFFIXES

    if path and (str(path) == "-" or (path.exists() and path.name.lower().endswith(DATA_SUFFIXES))):
        raise InputError(f"Will not write a model to {path}. Name a file such as model.json.")


def protect(inputs: Iterable[str | os.PathLike[str]], *outputs: Path | None) -> None:
    """Refuse, before any work, an output that is an input or that cannot be written."""
    from plumbfit.sources.paths import listed_files

    chosen = [path_of(output) for output in outputs if output and str(output) != "-"]
    if len({os.path.realpath(output) for output in chosen}) < len(chosen):
        raise InputError("Two outputs have the same path. Give each its own.")
    files = listed_files(inputs) if chosen else []
    for output in chosen:
        if output.is_dir() or not output.parent.is_dir():
            problem = "it is a folder" if output.is_dir() else f"there is no folder {output.parent}"
            raise InputError(f"Cannot write {output}: {problem}.")
        if output.is_file() and any(output.samefile(file) for file in files):
            raise InputError(
                f"{output} is an input, and writing to it would destroy it. Choose another path."
            )
