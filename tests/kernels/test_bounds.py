"""The kernels in processes of their own, with Numba's bounds checks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

PAST_THE_END = """
import numpy as np
from plumbfit.kernels import cluster_sums, ordering, packing

room = np.zeros((9, 8))  # the kernels get only its start, so that a miss does no harm
def by_subscript():
    cluster_sums.add_by_group(room[:3], np.array([4]), room[:1])
def by_address():
    values = np.ones(1)
    sources, panel = packing.describe([values]), packing.new_panel(9)
    ordering.move_rows(sources, 0, 1, np.array([4]), room[:3], panel)
for miss in (by_subscript, by_address):
    try:
        miss()
    except IndexError:
        print(miss.__name__)
"""


def python(*arguments, cache, checked):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": str(checked), "NUMBA_CACHE_DIR": str(cache)}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_kernels_stay_within_their_arrays(tmp_path):
    tests = "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "test_indexing.py"
    assert "19 passed" in python(*tests, cache=tmp_path, checked=1)


@pytest.mark.parametrize(("checked", "caught"), [(1, ["by_subscript", "by_address"]), (0, [])])
def test_the_checks_can_fail(tmp_path, checked, caught):
    assert python("-c", PAST_THE_END, cache=tmp_path, checked=checked).split() == caught
