"""Run scikit-learn's own tests of its linear models, with plumbfit's classes in their place.

Arguments go to pytest. Name a file, such as test_ridge.py, to run that one alone. Failures are
expected: docs/migrating.md lists them by kind.
"""

import os
import sys
from pathlib import Path

import pytest
from sklearn import linear_model

from plumbfit import sklearn as ours

FOLDER = Path(linear_model.__file__).parent / "tests"
FILES = [
    "test_base.py",
    "test_bayes.py",
    "test_common.py",
    "test_coordinate_descent.py",
    "test_huber.py",
    "test_least_angle.py",
    "test_ransac.py",
    "test_ridge.py",
    "test_sag.py",
    "test_sgd.py",
    "test_sparse_coordinate_descent.py",
    "test_theil_sen.py",
]

if __name__ == "__main__":
    os.environ["SKLEARN_SKIP_NETWORK_TESTS"] = "1"
    for name in ours.__all__:
        setattr(linear_model, name, getattr(ours, name))
    files = [name for name in FILES if name in sys.argv] or FILES
    options = [argument for argument in sys.argv[1:] if argument not in FILES]
    setup = ["-c", os.devnull, "--rootdir", str(FOLDER), "--confcutdir", str(FOLDER.parents[1])]
    quiet = ["-q", "--tb=line", "--disable-warnings", "-p", "no:cacheprovider"]
    sys.exit(pytest.main([*setup, *quiet, *options, *(str(FOLDER / name) for name in files)]))
