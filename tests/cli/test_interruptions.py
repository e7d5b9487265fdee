"""Ctrl-C, a kill, a full disk and a closed pipe lose nothing; limits refuse within a cap."""

import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from oracles import CARS

import plumbfit
from plumbfit.output import locked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")


def start(setup, *arguments):
    """The command, in a process that first runs `setup`."""
    code = f"import os, resource, signal\nfrom plumbfit.cli.main import main\n{setup}\nmain()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def saved(tmp_path):
    plumbfit.fit("price ~ age + make", [CARS, CARS]).save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    ("setup", "code"),
    [
        ("os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("os.fsync = lambda _: signal.raise_signal(signal.SIGINT)", 130),
        ("os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)", 143),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))", 2),
    ],
    ids=["killed", "Ctrl-C", "terminated", "disk full"],
)
def test_an_update_cut_short_keeps_the_model(saved, setup, code):
    before = saved.read_bytes()
    process = start(setup, "update", saved, CARS)
    assert "Traceback" not in process.communicate(timeout=120)[1]
    assert (process.returncode, saved.read_bytes()) == (code, before)
    assert code < 0 or list(saved.parent.iterdir()) == [saved]
    with locked(saved):  # the lock died with its process
        pass
    assert not list(saved.parent.glob("*.lock"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_copy_of_the_data(saved, number):
    setup = f"""
import sys, tempfile
from plumbfit.export import writing
tempfile.tempdir, sys.stdin = {str(saved.parent)!r}, open({str(CARS)!r})
def write(*_):
    print(len(os.listdir(tempfile.tempdir)))
    signal.raise_signal({int(number)})
writing._PieceWriter.write = write
"""
    process = start(setup, "predict", saved, "-", "-o", saved.with_name("scored.parquet"))
    files, message = process.communicate(timeout=120)
    assert (files, "Interrupted" in message, process.returncode) == ("4\n", True, 128 + number)
    assert list(saved.parent.iterdir()) == [saved]


def test_updates_at_once_all_count(saved, tmp_path):
    slow_disk = "import time; os.fsync = lambda _: time.sleep(0.5)"
    (link := tmp_path / "link.json").symlink_to(saved)
    processes = [start(slow_disk, "update", path, CARS) for path in (saved, link, saved)]
    errors = [process.communicate(timeout=120)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], errors
    assert plumbfit.load(saved).n == 5 * 240
    assert set(tmp_path.iterdir()) == {saved, link}


def test_the_lock_holds_while_its_marker_comes_and_goes(tmp_path):
    (counter := tmp_path / "counter").write_text("0")

    def add_one(_):
        with locked(counter):
            value = int(counter.read_text())
            time.sleep(0.001)
            counter.write_text(str(value + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(200)))
    assert counter.read_text() == "200"


def test_ctrl_c_stops_a_long_run():
    setup = """
from plumbfit.solvers import driver
add = driver._Recorder.add
def add_and_tell(self, step):
    add(self, step)
    if step.epoch == 2: print("running", flush=True)
driver._Recorder.add = add_and_tell
"""
    process = start(
        setup, "fit", "price ~ age", CARS, "--solver", "sgd", "--tol", 0, "--max-epochs", 10**9
    )
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert "Interrupted" in process.communicate(timeout=60)[1]
    assert process.returncode == 130


def test_a_closed_pipe_is_quiet(saved, tmp_path):
    data = shutil.copy(CARS, tmp_path / "cars.csv")
    process = start("", "predict", saved, *[data] * 30)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(120) == 141
    assert "Error" not in process.stderr.read()


def test_limits_are_refused_under_a_cap_on_memory_and_time():
    code = """
import resource, numpy as np, plumbfit, pytest
n = 400_000
ids = np.arange(n)
table = {"y": ids % 7, "id": ids, "a": ids % 71, "b": ids // 71 % 71}
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for formula, options in [
    ("y ~ C(id)", {}),
    ("y ~ C(a) * C(b)", {}),
    ("y ~ C(a) + C(a):poly(id, 30, raw=True):poly(b, 30, raw=True)", {}),
    ("y ~ C(a)", {"solver": "grid"}),
    ("y ~ a", {"cov": plumbfit.NeweyWest(n)}),
]:
    with pytest.raises(plumbfit.InputError, match="limit|fewer lags"):
        plumbfit.fit(formula, table, **options)
status = open("/proc/self/status").read()  # as getrusage counts the parent's peak too
print(int(status.partition("VmHWM:")[2].split()[0]) // 1024)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 1000
