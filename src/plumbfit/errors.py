"""What plumbfit raises and warns."""

import importlib
import inspect
import os
import warnings
from contextvars import ContextVar
from types import ModuleType


class PlumbfitError(Exception):
    """The base of every error that plumbfit raises on purpose."""


class InputError(PlumbfitError, ValueError):
    """The data, the formula or an option is at fault."""


class UnavailableError(PlumbfitError):
    """A statistic or an operation does not apply to this model."""


class OutputError(PlumbfitError, OSError):
    """A file could not be written. Whatever was there before is still there."""


class MissingExtraError(PlumbfitError, ImportError):
    """A feature needs an optional dependency."""


class PlumbfitWarning(UserWarning):
    """The base of every warning that plumbfit gives."""


class ConvergenceWarning(PlumbfitWarning):
    """A solver stopped short of its stopping rule."""


HELD_WARNINGS = ContextVar[list[tuple[str, type[PlumbfitWarning]]]]("held warnings")
"""Where it is set, `warn` adds to it and says nothing."""


def warn(message: str, category: type[PlumbfitWarning] = PlumbfitWarning) -> None:
    """Warn at the user's own line, however deep in the package this is called."""
    if (held := HELD_WARNINGS.get(None)) is not None:
        held.append((message, category))
        return
    package, frame, level = os.path.dirname(__file__) + os.sep, inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which comes with plumbfit's '{extra}' extra. "
            f'In a clone of plumbfit, run: pip install ".[{extra}]"'
        ) from error
