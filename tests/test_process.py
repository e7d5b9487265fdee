"""Threads, forks, start-up and other processors."""

import multiprocessing
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles import CARS, ROOT

import plumbfit


def fingerprint():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((300_000, 9)) + 5, rng.standard_normal(300_000)
    model = plumbfit.fit_arrays(X, y, cov="HC3")
    return model.objective.moments.sums.tobytes(), model.coef.tobytes(), model.se.tobytes()


def run_python(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_thread_count_does_not_change_a_bit(rng):
    table = {
        "x": rng.random(700_000),
        "g": rng.choice(list("abc"), 700_000),
        "y": rng.random(700_000),
    }
    results = set()
    for threads in (1, 2, 8, None):
        plumbfit.set_threads(threads)
        results.add((*fingerprint(), plumbfit.fit("y ~ x * g", table).se.tobytes()))
    assert len(results) == 1


def test_fits_from_several_threads():
    with ThreadPoolExecutor(6) as pool:
        assert {future.result() for future in [pool.submit(fingerprint) for _ in range(6)]} == {
            fingerprint()
        }


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_fit_after_fork():
    expected = fingerprint()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fingerprint).get(120) == expected


def test_heavy_libraries_load_only_when_needed():
    code = """
import sys, plumbfit
assert not {"numpy", "numba", "polars"} & set(sys.modules)
plumbfit.fit_arrays([1, 2, 3], [2, 4, 7]).se
assert not {"polars", "pandas", "formulaic"} & set(sys.modules)
"""
    run_python(code)


def test_the_first_run_says_that_it_compiles_and_the_second_does_not(tmp_path):
    code = "import plumbfit; print(plumbfit.fit_arrays([1, 2, 3], [2, 4, 6]).coef)"
    first, second = (run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (first.stderr.count("compiling"), second.stderr) == (1, "")
    assert first.stdout == second.stdout == "[0. 2.]\n"


def test_a_damaged_cache_is_never_loaded(tmp_path):
    code = """
import numpy as np
from plumbfit.core.data.labels import count
print([count(np.array([0, 2, 2], kind), 3)[0].tolist() for kind in (np.int32, np.int64)])
"""

    def compiles():
        done = run_python(code, NUMBA_CACHE_DIR=str(tmp_path))
        assert done.stdout == "[[1, 0, 2], [1, 0, 2]]\n"
        return "compiling" in done.stderr

    assert compiles()
    files = sorted(tmp_path.rglob("*.nbc"))
    first, second = (file.read_bytes() for file in files)
    flipped = bytearray(first)
    flipped[first.index(b"ELF" if sys.platform == "linux" else b"count_codes") + 100] ^= 1
    for damaged in [(flipped, second[:-100]), (second, first)]:
        for file, contents in zip(files, damaged, strict=True):
            file.write_bytes(contents)
        assert compiles()
        assert all(f.read_bytes() != contents for f, contents in zip(files, damaged, strict=True))
    assert not compiles()


def test_fits_in_a_thread_that_outlives_the_main_one(tmp_path):
    code = f"""
import threading, plumbfit
def job():
    threading.main_thread().join()
    import numpy as np
    x = np.arange(600_000.0)
    print(plumbfit.fit_arrays(x, x % 7).n, plumbfit.fit("price ~ make", {str(CARS)!r}, cov="HC1").n)
threading.Thread(target=job).start()
"""
    assert run_python(code).stdout == "600000 240\n"


def test_what_windows_lacks_is_not_needed(tmp_path):
    code = f"""
import os, sys
import numba, polars, scipy.linalg, filelock, typer, sqlglot
for name in ("uname", "fork", "register_at_fork", "sched_getaffinity", "getuid"):
    vars(os).pop(name, None)
sys.modules.update(fcntl=None, resource=None, pwd=None)
import plumbfit.cli.main, plumbfit
model = plumbfit.fit("price ~ make", {str(CARS)!r})
model.save({str(tmp_path / "model.json")!r})
print(model.n)
"""
    assert run_python(code).stdout == "240\n"


def test_with_no_writable_cache_folder():
    code = """
from numba.core import caching
def refuse(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
import plumbfit
print(plumbfit.fit_arrays([1, 2, 3], [2, 4, 6]).coef)
"""
    done = run_python(code)
    assert done.stdout == "[0. 2.]\n"
    assert "NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
def test_the_kernels_with_four_lanes(tmp_path):
    variables = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    tests = [
        str(ROOT / "tests" / name) for name in ("core/test_accuracy.py", "fitting/test_arrays.py")
    ]
    code = f"""
import pytest
from plumbfit.kernels.simd import LANES
assert LANES == 4
raise SystemExit(pytest.main(["-q", "-p", "no:cacheprovider", *{tests}]))
"""
    run_python(code, **variables)
