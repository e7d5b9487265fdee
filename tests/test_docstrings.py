"""A model's methods say what they do, and name each of their parameters."""

import inspect
import re

import pytest

import plumbfit
from plumbfit.model.tabulation import ModelTable

PUBLIC = [plumbfit.load, plumbfit.tabulate] + [
    getattr(member, "fget", member)
    for owner in (plumbfit.Model, ModelTable)
    for name, member in inspect.getmembers(owner)
    if not name.startswith("_")
]


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__name__)
def test_each_parameter_is_given(function):
    assert function.__doc__
    given = re.findall(r"`(\w+)`|^ +(\w+):", function.__doc__, re.MULTILINE)
    assert set(inspect.signature(function).parameters) <= {"self", *map("".join, given)}
