"""How commands declare their options, and how Typer is made to read and list them."""

import functools
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from typer import Argument, Option
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from plumbfit.cli.terminal import refuse
from plumbfit.output import without_passwords

# The sections of --help, in order. A command's other options come first, under "Options".
_SECTIONS = {
    "Rows": "where weights order panel",
    "Standard errors": "cov cluster jackknife newey_west driscoll_kraay",
    "Penalties": "l2 l1 positive",
    "Choosing a model": "select criterion max_branches cv folds one_se standardize",
    "Many fits": "beside table by window half_life min_rows predictions se",
    "Thresholds": "min_r2 max_rmse min_coverage",
    "Intervals": "interval level noise",
    "Output": "as_json output save moments smearing report",
    "Solvers": "solver minimum_norm learning_rate momentum max_epochs tol batch_size sampling "
    "seed bounds points samples",
    "Reading files": "na separator decimal encoding header_line day_first sheet names",
    "Reading a database": "query database",
    "Running": "threads scheduler help",
}
_FEW_OPTIONS = 8  # are easier to read as one list


def argument(placeholder: str, text: str) -> object:
    return Argument(metavar=placeholder, help=text)


def option(placeholder: str, text: str, *spellings: str) -> object:
    """Without `spellings`, it is named after its parameter."""
    return Option(*spellings, metavar=placeholder, help=text)


def flag(spelling: str, text: str) -> object:
    return Option(spelling, help=text)


def spelling_of(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


class BuiltBy(NamedTuple):
    """Marks a command's parameter as the result of a function, whose own parameters users give."""

    build: Callable[..., object]


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer should see it, with each builder's parameters in place of its result."""
    shown: dict[str, inspect.Parameter] = {}
    builders: dict[str, tuple[Callable[..., object], list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        match getattr(parameter.annotation, "__metadata__", ()):
            case [BuiltBy(build)]:
                own = inspect.signature(build).parameters
                builders[name] = build, list(own)
                shown |= own
            case _:
                shown[name] = parameter

    @functools.wraps(command)
    def run(**given: object) -> None:
        for name, (build, own) in builders.items():
            given[name] = build(**{each: given.pop(each) for each in own})
        command(**given)

    run.__annotations__ = {name: parameter.annotation for name, parameter in shown.items()}
    by_keyword = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in shown.values()]
    vars(run)["__signature__"] = inspect.Signature(by_keyword)
    return run


class Command(TyperCommand):
    """Its help is grouped, and names no Python types. It refuses a repeated option."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        return ["[OPTIONS]", *map(_usage, arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        headings = _headings([p.name or "" for p in parameters if isinstance(p, TyperOption)])
        records = defaultdict[str, list[tuple[str, str]]](list)
        for parameter in parameters:
            if isinstance(parameter, TyperArgument):
                records["Arguments"].append((parameter.metavar or "", parameter.help or ""))
            elif record := parameter.get_help_record(ctx):
                records[headings.get(parameter.name or "", "Options")].append(record)
        for heading in filter(records.get, ["Arguments", "Options", *_SECTIONS]):
            with formatter.section(heading):
                formatter.write_dl(records[heading])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, times in Counter(given).items():  # Typer would keep the last
            if times > 1 and isinstance(parameter, TyperOption) and not parameter.multiple:
                names = " or ".join([*parameter.opts, *parameter.secondary_opts])
                refuse(f"{names} is given {times} times. Give it once.")
        return super().parse_args(ctx, args)


def _usage(argument: TyperArgument) -> str:
    name = f"{argument.metavar}" if argument.required else f"[{argument.metavar}]"
    return name if argument.nargs == 1 else f"{name}..."


def _headings(options: list[str]) -> dict[str, str]:
    """The section of each option that has one. A section takes two or more."""
    headings: dict[str, str] = {}
    if len(options) > _FEW_OPTIONS:
        for heading, names in _SECTIONS.items():
            if len(members := set(options).intersection(names.split())) > 1:
                headings |= dict.fromkeys(members, heading)
    return headings


class Group(TyperGroup):
    """Typer's errors quote a stray argument, which may be a database's URL."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "message"):
                error.message = without_passwords(error.message)
            raise
