"""Threads: ours at the end of a process, and BLAS's."""

import subprocess
import sys

import pytest
from threadpoolctl import threadpool_limits

import plumbfit

pytestmark = pytest.mark.filterwarnings("ignore::plumbfit.PlumbfitWarning")

LATE_FIT = """
import threading
import numpy as np
import plumbfit

plumbfit.set_threads(2)
X = np.random.default_rng(0).random((600_000, 5))
plumbfit.fit_arrays(X, X[:, 0])

def late():
    threading.main_thread().join()
    print(plumbfit.fit_arrays(X, X[:, 0]).n)

threading.Thread(target=late).start()
"""


def test_a_thread_that_outlives_the_main_one():
    done = subprocess.run([sys.executable, "-c", LATE_FIT], capture_output=True, text=True)
    assert done.stdout.strip() == "600000", done.stderr


@pytest.mark.parametrize("columns", [0, 3, 47, 130])
def test_errors_do_not_depend_on_the_threads_of_blas(rng, columns):
    X = rng.normal(size=(30_000 if columns < 100 else 3000, columns))
    y, ids = X.sum(axis=1) + rng.normal(size=len(X)), rng.integers(400, size=(2, len(X)))
    covs = "HC3", plumbfit.Cluster(*ids), plumbfit.NeweyWest(3)

    def errors(threads):
        with threadpool_limits(threads):
            return [plumbfit.fit_arrays(X, y, cov=cov).se.tolist() for cov in covs]

    assert errors(1) == errors(2)
