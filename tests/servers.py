"""Real PostgreSQL and MariaDB servers, each on a socket in a temporary folder of its own.

Each of pytest's processes starts its own when a test first asks, and stops it at the end.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, contextmanager
from functools import partial
from glob import glob
from pathlib import Path
from typing import NamedTuple

import pytest

_FOLDERS = [os.environ.get("PATH", ""), "/usr/sbin", *glob("/usr/lib/postgresql/*/bin")]


class Server(NamedTuple):
    url: str
    connect: Callable
    """Opens a DB-API connection that commits each statement, unless given autocommit=False."""


def _program(name):
    if path := shutil.which(name, path=os.pathsep.join(_FOLDERS)):
        return path
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI needs {name}: install postgresql and mariadb-server.", pytrace=False)
    pytest.skip(f"no {name}: install postgresql and mariadb-server")


@contextmanager
def _folder():
    """Not pytest's, which other users cannot enter, and whose path may be too long for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="database-") as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        yield Path(folder)


@contextmanager
def _running(folder, initialise, serve, stop, connect, not_ready):
    log = folder / "log"
    with log.open("w") as output:
        options = {"cwd": folder, "stdout": output, "stderr": output}
        options["user"] = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses root
        assert subprocess.run(initialise, **options).returncode == 0, log.read_text()
        process = subprocess.Popen(serve, **options)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                connect().close()
                break
            except not_ready:
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
        yield
    finally:
        process.send_signal(stop)
        process.wait()


@pytest.fixture(scope="session")
def postgres():
    """Shared by the session's tests, so make temporary tables or name them for the test."""
    initdb, server = _program("initdb"), _program("postgres")
    import psycopg

    with _folder() as folder:
        url = f"postgresql://tester@/postgres?host={folder}"
        connect = partial(psycopg.connect, url, autocommit=True)
        initialise = [initdb, "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--locale=C"]
        serve = [server, "-D", "data", "-k", folder, "-h", "", "-F", "-c", "jit=off"]
        stop, not_ready = signal.SIGINT, psycopg.OperationalError
        with _running(folder, [*initialise, "--no-sync"], serve, stop, connect, not_ready):
            yield Server(url, connect)


@pytest.fixture(scope="session")
def mariadb():
    """As `postgres`. Text has Debian's default collation, which ignores case and accents."""
    install, server = _program("mariadb-install-db"), _program("mariadbd")
    import pymysql

    with _folder() as folder:
        socket = f"{folder}/socket"
        options = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}"]
        options += ["--innodb-log-file-size=4M", "--character-set-server=utf8mb4"]
        initialise = [install, *options, "--auth-root-authentication-method=normal"]
        serve = [server, *options, f"--socket={socket}", "--skip-networking"]
        connect = partial(pymysql.connect, unix_socket=socket, user="root", autocommit=True)
        with _running(folder, initialise, serve, signal.SIGTERM, connect, pymysql.OperationalError):
            with closing(connect()) as connection:
                connection.cursor().execute("CREATE DATABASE tests")
            url = f"mysql+pymysql://root@/tests?unix_socket={socket}"
            yield Server(url, partial(connect, database="tests"))
