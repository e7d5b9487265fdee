"""The pool of threads, at the end of a process."""

import subprocess
import sys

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
