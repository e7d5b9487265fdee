"""The report and the lab at a million rows, from the command to the file."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.engine import process
from benchmarks.harness import Limit, group, problem, table_of


@group
def pictures():
    columns, formula = table_of(*problem(1_000_000, 10))
    columns["kind"] = np.random.default_rng(1).choice(list("abcdefgh"), 1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        rows, page = Path(folder, "rows.csv"), Path(folder, "page.html")
        pl.DataFrame(columns).write_csv(rows, float_precision=6)
        for name, command, option in (("report", "fit", "--report"), ("lab", "lab", "-o")):
            call = (
                sys.executable,
                "-m",
                "plumbfit",
                command,
                f"{formula} + kind",
                rows,
                option,
                page,
            )
            process(*call)  # may compile
            started = time.perf_counter()
            process(*call)
            seconds, case = time.perf_counter() - started, f"The {name}, 1,000,000×18 from CSV"
            yield Limit(f"{case}: time", seconds, "s", 10)
            yield Limit(f"{case}: size", page.stat().st_size / 1e6, "MB", 8)
