"""A foldcut-serve process for tests."""

import json
import os
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import psutil

from support.commands import wait_until
from support.paths import BIN


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A real foldcut-serve on loopback."""

    def __init__(
        self, log_path, *arguments, env=None, defaults=("--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", "--jobs=1")
    ):
        self.log_path = log_path
        with log_path.open("w") as log:
            command = [BIN / "foldcut-serve", *defaults, *map(str, arguments)]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))
        try:
            self.ready_record = wait_until(self._find_ready_record, 300)
        except BaseException:
            self.process.kill()
            raise
        self.address = self.ready_record.get("listen")

    def _find_ready_record(self):
        assert self.process.poll() is None, self.log_path.read_text()
        return next((line for line in self.read_log() if line["message"] == "ready"), None)

    def read_log(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines(keepends=True) if line.endswith("\n")]

    def fetch_metrics(self):
        with urllib.request.urlopen(f"http://{self.ready_record['metrics']}/metrics") as page:
            return page.read().decode()

    def get_metric(self, name, *labels):
        lines = [line for line in self.fetch_metrics().splitlines() if line.startswith(name + "{")]
        return sum(float(line.rpartition(" ")[2]) for line in lines if all(label in line for label in labels))

    def get_child_processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    @contextmanager
    def suspend_workers(self):
        """Stop the workers with SIGSTOP, which keeps requests in the queue."""
        workers = self.get_child_processes()
        for worker in workers:
            worker.suspend()
        try:
            yield
        finally:
            for worker in workers:
                with suppress(psutil.NoSuchProcess):
                    worker.resume()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
