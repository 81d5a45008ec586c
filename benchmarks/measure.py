"""Shared by the benchmarks: the command line, process timing, input files and servers."""

import argparse
import functools
import gzip
import io
import json
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import gemmi
import numpy as np

import foldcut
from foldcut.io.tsv import read_rows

BIN = Path(sys.executable).parent
BASELINE_VERSION, BASELINE_COMMIT = "0.2.0", "d5318cb"
_scratch = tempfile.TemporaryDirectory(prefix="foldcut-benchmark-")
SCRATCH = Path(_scratch.name)

# A forked child inherits its parent's peak memory, so a small intermediate process takes the measurements.
_MEASURE_SCRIPT = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(status, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    """The resources that a command used."""

    wall: float
    """Seconds."""
    cpu: float
    """Seconds, including worker processes."""
    megabytes: float
    """The peak resident memory of the largest process."""


def run_parts(description, parts, **options):
    """Parse the command line, and call each selected function of `parts` with the parsed arguments.

    `description` is the help text, and `options` maps the names of further options to their help.
    """
    parts_by_name = {part.__name__.removeprefix("measure_"): part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the evaluation sets; see benchmarks/README.md")
    parser.add_argument("--only", nargs="+", choices=parts_by_name, help="run only these parts")
    parser.add_argument("--scale", type=float, default=1.0, help="a fraction of the inputs and runs, such as 0.1")
    for name, help_text in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=help_text)
    arguments = parser.parse_args()
    if not 0 < arguments.scale <= 1:
        parser.error(f"--scale must be in (0, 1], got {arguments.scale}")
    for name in arguments.only or parts_by_name:
        print(f"\n## {name}", flush=True)
        parts_by_name[name](arguments)


def scale_count(arguments, count, minimum=1):
    """Return `count` multiplied by `arguments.scale`, and at least `minimum`."""
    return max(round(count * arguments.scale), minimum)


def sample_items(arguments, items):
    """Return evenly spaced `items`, a fraction `arguments.scale` of them and at least two."""
    count = min(scale_count(arguments, len(items), 2), len(items))
    return [items[index * len(items) // count] for index in range(count)]


def measure_cost(*command, runs=1):
    """Return the median Cost of `command` over `runs` runs. Raise CalledProcessError if it fails."""
    costs = []
    for _ in range(runs):
        output = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE_SCRIPT, *map(str, command)])
        status, *values = map(float, output.split())
        if status:
            raise subprocess.CalledProcessError(int(status) >> 8 or -int(status), command)
        costs.append(values)
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def measure_predict_cost(*arguments, runs=1):
    """Return the median Cost of `foldcut predict` with `arguments`, over `runs` runs."""
    return measure_cost(BIN / "foldcut", "predict", *arguments, runs=runs)


def measure_seconds(function, runs=1, clock=time.process_time):
    """Return the median duration of `runs` calls of `function`, by `clock`."""
    durations = []
    for _ in range(runs):
        started = clock()
        function()
        durations.append(clock() - started)
    return statistics.median(durations)


def measure_wall_seconds(function, runs=1):
    """Return the median wall-clock duration of `runs` calls of `function`."""
    return measure_seconds(function, runs, time.perf_counter)


def build_release_command(program="foldcut"):
    """Return the command prefix that runs `program` from the baseline release, on the installed dependencies."""
    directory = SCRATCH / BASELINE_COMMIT
    if not directory.exists():
        command = ["git", "-C", Path(__file__).parents[1], "archive", BASELINE_COMMIT, "src", "services"]
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
            archive.extractall(directory, filter="data")
        (directory / "services").rename(directory / "src/foldcut_services")
        # Both releases get bytecode, since compiling at each start would count against the one without.
        subprocess.run([sys.executable, "-m", "compileall", "-q", directory, *foldcut.__path__], check=True)
    return ["env", f"PYTHONPATH={directory / 'src'}", BIN / program]


def format_mean_with_interval(differences):
    """Return the mean of `differences` with its 95% bootstrap interval, as text."""
    means = np.random.default_rng(0).choice(differences, (2000, len(differences))).mean(1)
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(differences.mean(), *np.percentile(means, [2.5, 97.5]))


def read_table(path):
    """Return the rows of the tab-separated table at `path`, as dicts."""
    return list(read_rows(path, ()))


def extract_archive(path):
    """Extract the tar at `path` once, and return its single top-level directory."""
    directory = SCRATCH / path.name
    if not directory.exists():
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    return next(directory.iterdir())


def get_example_path(arguments, name):
    """Return the path of the member `name` of files.tar.xz in `arguments.data`."""
    return extract_archive(arguments.data / "files.tar.xz") / name


@functools.cache
def load_chains(path):
    """Return the chains of the table at `path`, with coordinates from its _ca.npy and pLDDT from any _plddt.npy."""
    rows, stem = read_table(path), str(path).removesuffix(".tsv.gz")
    ends = np.cumsum([len(row["sequence"]) for row in rows])[:-1]
    coordinates, plddt_path = np.split(np.load(f"{stem}_ca.npy"), ends), Path(f"{stem}_plddt.npy")
    plddts = np.split(np.load(plddt_path), ends) if plddt_path.exists() else [None] * len(rows)
    return [
        foldcut.Chain(row["id"], row["sequence"], "A", points, plddt=plddt)
        for row, points, plddt in zip(rows, coordinates, plddts, strict=True)
    ]


def load_ecoli_chains(arguments):
    """Return all of E. coli's predicted structures in `arguments.data`."""
    return load_chains(arguments.data / "alphafold/ecoli.tsv.gz")


def concatenate_chains(chains, length):
    """Return one chain of `length` residues, made of the first `chains` placed on a grid."""
    chains = chains[: np.searchsorted(np.cumsum([len(chain) for chain in chains]), length) + 1]
    points = np.concatenate(
        [
            chain.coordinates - chain.coordinates.mean(0) + 120.0 * np.array([index % 5, index // 5 % 5, index // 25])
            for index, chain in enumerate(chains)
        ]
    )
    return foldcut.Chain(f"long{length}", "".join(chain.sequence for chain in chains)[:length], "A", points[:length])


def to_pdb_bytes(chain):
    """Return the C-alphas of `chain` as a PDB file, with AlphaFold's title if it has pLDDT."""
    lines = [] if chain.plddt is None else ["TITLE     ALPHAFOLD PREDICTION"]
    b_factors = np.zeros(len(chain)) if chain.plddt is None else chain.plddt
    residues = zip(chain.sequence, chain.coordinates.tolist(), b_factors.tolist(), strict=True)
    for index, (letter, (x, y, z), b_factor) in enumerate(residues):
        name = gemmi.expand_one_letter(letter, gemmi.ResidueKind.AA) or "UNK"
        # Numbering from -99 fits 10,000 residues in four columns.
        lines.append(
            f"ATOM  {index + 1:5}  CA  {name} A{index - 99:4}    {x:8.3f}{y:8.3f}{z:8.3f}  1.00{b_factor:6.2f}"
        )
    return "\n".join([*lines, "END\n"]).encode()


def read_as_gzip(path):
    """Return the name and content of the file at `path`, gzipped as in AlphaFold DB's tars."""
    content = path.read_bytes()
    return (path.name, content) if path.suffix == ".gz" else (f"{path.name}.gz", gzip.compress(content))


def write_scratch_file(name, content):
    """Write the bytes `content` to the temporary file `name`, and return its path."""
    (SCRATCH / name).write_bytes(content)
    return SCRATCH / name


def write_fasta(name, records):
    """Write (id, sequence) `records` to the temporary file `name`, and return its path."""
    return write_scratch_file(name, "".join(f">{id}\n{sequence}\n" for id, sequence in records).encode())


def write_files_tar(name, files, copies=1):
    """Write `copies` uniquely named copies of (name, content) `files` to the temporary tar `name`. Return its path."""
    with tarfile.open(SCRATCH / name, "w", format=tarfile.GNU_FORMAT) as archive:
        for copy_index in range(copies):
            for file_name, content in files:
                member = tarfile.TarInfo(file_name.replace(".", f"_{copy_index}.", 1) if copies > 1 else file_name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return SCRATCH / name


def write_chains_tar(name, chains, copies=1):
    """Write `copies` copies of `chains`, as gzipped PDB files, to the temporary tar `name`. Return its path."""
    files = [(f"{chain.id}.pdb.gz", gzip.compress(to_pdb_bytes(chain), 1)) for chain in chains]
    return write_files_tar(name, files, copies)


def write_peptides():
    """Return the path of an input that costs only start-up: dipeptides, enough of them to start a worker."""
    return write_chains_tar("peptides.tar", [foldcut.Chain("peptide", "GG", coordinates=[[0, 0, 0], [3.8, 0, 0]])], 33)


@contextmanager
def start_server(*options, program=(BIN / "foldcut-serve",)):
    """Run `program` with `options` on loopback. Yield its process and its `ready` log record, with its addresses."""
    command = [*program, "--listen=127.0.0.1:0", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            yield process, next(record for record in map(json.loads, process.stderr) if record["message"] == "ready")
        finally:
            process.kill()
