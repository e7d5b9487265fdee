"""The code in the manual runs as it is written."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from oracles import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(\.venv/bin/)?plumbfit ")
# In a pipeline or after `&&`, each `plumbfit` is this interpreter's.
DEFINITION = f'plumbfit() {{ {shlex.quote(sys.executable)} -m plumbfit "$@"; }}; set -o pipefail; '


# Pages show warnings on purpose, and a reader's Python would only print them.
@pytest.mark.filterwarnings("default::plumbfit.PlumbfitWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{block[1]}", "", block[3])
        if block[2] == "python":
            # Blank lines make a traceback name the line of the page.
            padding = "\n" * text.count("\n", 0, block.start(3))
            exec(compile(padding + code, str(page), "exec"), namespace)
            continue
        for line in filter(COMMAND.match, code.replace("\\\n", " ").splitlines()):
            script = DEFINITION + line.removeprefix(".venv/bin/")
            result = subprocess.run(["bash", "-c", script], capture_output=True, input=b"")
            assert result.returncode == 0, f"{line}\n{result.stderr.decode()}"
