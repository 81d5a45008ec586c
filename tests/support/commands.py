"""Running the command-line programs, and waiting on their processes."""

import csv
import io
import os
import shutil
import subprocess
import time

import psutil
import pytest
from click.testing import CliRunner

from foldcut.cli import main

from support.paths import BIN


def require_programs(*programs):
    """Return a mark that skips a test if one of `programs` is missing, except in CI, which installs them all."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"{' and '.join(missing)} not on PATH")


def run_command(*arguments, program="foldcut", stdin=None, env=None, cwd=None):
    command = [BIN / program, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, timeout=400
    )


def invoke_predict(*arguments, status=0, stdin=None):
    """Run `foldcut predict` in this process, which saves loading the models again, and assert its exit `status`."""
    result = CliRunner().invoke(main, ["predict", *map(str, arguments)], input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def parse_tsv(table):
    return list(csv.DictReader(io.StringIO(table), delimiter="\t"))


def read_files(directory, pattern="*"):
    return {path.name: path.read_bytes() for path in directory.glob(pattern)}


def wait_until(condition, timeout=60, interval=0.01):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(interval)
    return value


def find_hanging_searches():
    """Return the running processes of the `hanging_psiblast` fixture."""
    return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == ["sleep", "617"]]
