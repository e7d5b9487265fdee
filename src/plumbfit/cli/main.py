"""The `plumbfit` command."""

import gc
import importlib.util
import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import plumbfit
from plumbfit.cli import conclusions, fitting, lab, saved, tables
from plumbfit.cli.parsing import Command, Group, expanded
from plumbfit.cli.terminal import speaking, terminate

app = typer.Typer(
    cls=Group,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_COMMANDS: tuple[Callable[..., None], ...] = (
    fitting.fit,
    saved.predict,
    saved.score,
    saved.update,
    saved.merge,
    saved.show,
    tables.table,
    saved.sql,
    conclusions.test,
    conclusions.estimate,
    conclusions.means,
    conclusions.contrasts,
    conclusions.effects,
    conclusions.anova,
    conclusions.serial_test,
    lab.lab,
)
for command in _COMMANDS:
    app.command(command.__name__.replace("_", "-"), cls=Command)(speaking(expanded(command)))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"plumbfit {plumbfit.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Linear regression that is fast, accurate and right by default.

    \b
    plumbfit fit "price ~ age + make" cars.csv --save model.json
    plumbfit predict model.json new_cars.csv -o scored.csv
    plumbfit COMMAND --help
    """


def _defer_numpy_tools() -> None:
    """SciPy imports every part of NumPy. These two are a tenth of a short run, and never used."""
    import numpy as np

    for name in ("f2py", "testing"):
        spec = None if name in vars(np) else importlib.util.find_spec(f"numpy.{name}")
        if spec and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = vars(np)[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may not have every symbol
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, terminate)
    # Most of a short run is imports, which make many lasting objects and little garbage.
    gc.set_threshold(1_000_000)
    if sys.argv[1:] and not {"--help", "--version"} & {*sys.argv}:
        _defer_numpy_tools()
        # Typer would build the options of every command, to run one.
        app.registered_commands = [
            each for each in app.registered_commands if each.name == sys.argv[1]
        ] or app.registered_commands
    try:
        app(prog_name="plumbfit")
    finally:
        gc.freeze()  # spares a last collection on exit
