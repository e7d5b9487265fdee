"""How commands speak: results on stdout, one message on stderr, and no tracebacks."""

import functools
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec

import typer

from plumbfit.errors import InputError, PlumbfitError, PlumbfitWarning
from plumbfit.output import printable

if TYPE_CHECKING:
    from plumbfit.model.model import Model

Options = ParamSpec("Options")

_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def speaking(command: Callable[Options, None]) -> Callable[Options, None]:
    @functools.wraps(command)
    def run(*args: Options.args, **kwargs: Options.kwargs) -> None:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", PlumbfitWarning)
                command(*args, **kwargs)
                sys.stdout.flush()
        except BrokenPipeError:
            _abandon_stdout()
            raise typer.Exit(_PIPE_CLOSED) from None
        except (PlumbfitError, OSError, MemoryError) as error:
            if not isinstance(error, PlumbfitError):
                _abandon_stdout()
            _say("error", str(error) or "Out of memory. Use fewer terms, or a larger machine.")
            raise typer.Exit(_BAD_INPUT) from None
        except KeyboardInterrupt:
            _say("stopped", "Interrupted. No file was left half written.")
            raise typer.Exit(_INTERRUPTED) from None
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _say("warning", message)

    return run


def _say(kind: str, message: str) -> None:
    print(f"plumbfit: {kind}: {printable(message)}", file=sys.stderr)


def _abandon_stdout() -> None:
    """Or Python would fail again as it flushes on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def print_model(model: "Model", as_json: bool) -> None:
    print(json.dumps(model.to_dict(), allow_nan=False) if as_json else model.summary())


def protect(inputs: Iterable[str | Path], *outputs: Path | None) -> None:
    """Refuse, before any work, an output that is an input or that cannot be written."""
    from plumbfit.tables.files import listed_files

    chosen = [output.expanduser() for output in outputs if output and str(output) != "-"]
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
