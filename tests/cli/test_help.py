import re
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from plumbfit.cli.main import app

COMMANDS = typer.main.get_command(app).commands


def sections_of(command):
    text = CliRunner().invoke(app, [command, "--help"]).output
    _, *parts = re.split(r"^(\w[\w ]*):$", text, flags=re.MULTILINE)
    options = (re.findall(r"^  (?:-\w, )?(--[\w-]+)", body, re.MULTILINE) for body in parts[1::2])
    return dict(zip(parts[::2], options, strict=True))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_listed_once(command):
    listed = [option for options in sections_of(command).values() for option in options]
    declared = [p.opts[0] for p in COMMANDS[command].params if p.param_type_name == "option"]
    assert sorted(listed) == sorted([*declared, "--help"])


def test_options_are_grouped_by_job():
    sections = sections_of("fit")
    assert {"--cov", "--cluster"} <= set(sections["Standard errors"])
    assert {"--na", "--separator"} <= set(sections["Reading files"])
    assert list(sections_of("merge")) == ["Arguments", "Options"]


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_loads_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "plumbfit", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage" in result.stdout
    assert not re.search(r"\b(numpy|polars)\b", result.stderr)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_plain_placeholders(command):
    text = CliRunner().invoke(app, [command, "--help"]).output
    assert not re.search(r"<[\w\[\]]+>|[{}]|\b(INTEGER|FLOAT|PATH)\b", text)
    assert all(parameter.help for parameter in COMMANDS[command].params)


def test_usage_shows_what_is_optional_and_what_repeats():
    text = CliRunner().invoke(app, ["predict", "--help"]).output
    assert "predict [OPTIONS] MODEL [FILE]...\n" in text


def test_an_option_is_not_filed_under_another_commands_job():
    assert "--by" in sections_of("means")["Options"]
