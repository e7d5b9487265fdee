"""The manual's code runs and prints what the page says, and its links lead somewhere.

A page states an output in a comment after `print(...)`, or in a text block just below the code.
"""

import importlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from oracles import ROOT

import plumbfit

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
STATED_BESIDE = re.compile(r"^ *print\(.*\)  # (.*)$", re.MULTILINE)
STATED_BELOW = re.compile(r"\s*```text\n(.*?)\n```", re.DOTALL)
COMMAND = re.compile(r"(\.venv/bin/)?plumbfit ")
# In a pipeline or after `&&`, each `plumbfit` is this interpreter's.
DEFINITION = f'plumbfit() {{ {shlex.quote(sys.executable)} -m plumbfit "$@"; }}; set -o pipefail; '


def run_commands(code):
    """Run a shell block's plumbfit commands, and give what they print."""
    printed = ""
    for line in filter(COMMAND.match, code.replace("\\\n", " ").splitlines()):
        script = DEFINITION + line.removeprefix(".venv/bin/")
        result = subprocess.run(["bash", "-c", script], capture_output=True, input=b"")
        assert result.returncode == 0, f"{line}\n{result.stderr.decode()}"
        printed += result.stdout.decode()
    return printed


def whole_lines(text):
    return "".join(f"\n{line.rstrip()}" for line in text.splitlines()) + "\n"


# Pages show warnings on purpose, and a reader's Python would only print them.
@pytest.mark.filterwarnings("default::plumbfit.PlumbfitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{block[1]}", "", block[3])
        if block[2] == "python":
            # Blank lines make a traceback name the line of the page.
            padding = "\n" * text.count("\n", 0, block.start(3))
            exec(compile(padding + code, str(page), "exec"), namespace)
            printed = capsys.readouterr().out
        else:
            printed = run_commands(code)
        stated = STATED_BESIDE.findall(code)
        if below := STATED_BELOW.match(text, block.end()):
            stated.append(below[1])
        for output in stated:
            assert whole_lines(output) in whole_lines(printed), printed


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8"))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {target for target, _ in links(readme)}


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", page))))
    public = {*dir(plumbfit), *(name for name in dir(plumbfit.Model) if not name.startswith("_"))}
    for module in ("calculus", "plot", "sklearn", "solvers"):
        public.update(importlib.import_module(f"plumbfit.{module}").__all__)
    assert not public - listed
