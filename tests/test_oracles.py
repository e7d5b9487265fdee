"""The tests' own tools can fail."""

import os
import shutil
import subprocess
import sys
import warnings

import pytest
from oracles import DROPPED, ROOT, quietly

from plumbfit import PlumbfitWarning


def test_quietly_allows_only_the_expected_warnings():
    with quietly(DROPPED, "one level"):
        warnings.warn("Dropped 1,200 rows with missing cells.", PlumbfitWarning, stacklevel=1)
        warnings.warn("First line.\nmake has only one level.", PlumbfitWarning, stacklevel=1)
        with pytest.raises(PlumbfitWarning, match="Something else"):
            warnings.warn("Something else.", PlumbfitWarning, stacklevel=1)


@pytest.mark.parametrize(("ci", "outcome"), [("true", "11 errors"), ("", "11 skipped")])
def test_every_case_counts_without_the_reference_data(tmp_path, ci, outcome):
    tests = tmp_path / "project" / "tests"
    (tests / "package").mkdir(parents=True)
    shutil.copy(ROOT / "pyproject.toml", tests.parent)
    for path in (ROOT / "tests").glob("*.*"):
        if not path.name.startswith("test_"):
            shutil.copy(path, tests)
    (tests / "package" / "test_cases.py").write_text(
        "import pytest, oracles\n"
        "@pytest.mark.parametrize('name, case', oracles.reference_cases('nist/certified.json'))\n"
        "def test_case(name, case, rng): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(
        command, cwd=tests.parent, env=os.environ | {"CI": ci}, capture_output=True, text=True
    )
    assert outcome in done.stdout.splitlines()[-1]
