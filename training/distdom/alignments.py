"""Shallow alignments for training, from the training sequences searched against themselves."""

import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from foldcut.core.text import to_file_stem
from foldcut.errors import SetupError

from ..dataset import Example


def write_self_alignments(queries: Sequence[Example], database: Sequence[Example], directory: Path) -> None:
    """Search `database` for each of `queries`, and write ID.a3m to `directory`, as `--profiles` reads it."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, examples in (("queries", queries), ("database", database)):
            records = (f">{index}\n{example.sequence}\n" for index, example in enumerate(examples))
            Path(scratch, name).write_text("".join(records))
        _run_blast(scratch, "makeblastdb", "-in", "database", "-dbtype", "prot")
        flags = "-evalue", "0.01", "-outfmt", "6 qseqid qstart qseq sseq"
        hits = _run_blast(scratch, "blastp", "-query", "queries", "-db", "database", *flags)
    rows = defaultdict(list)
    for line in hits.splitlines():
        query, start, query_row, hit_row = line.split("\t")
        aligned = "".join(b.lower() if a == "-" else b for a, b in zip(query_row, hit_row, strict=True))
        tail_length = len(queries[int(query)].sequence) - (int(start) - 1) - len(query_row.replace("-", ""))
        rows[int(query)].append("-" * (int(start) - 1) + aligned + "-" * tail_length)
    directory.mkdir(parents=True, exist_ok=True)
    for index, example in enumerate(queries):
        a3m = "".join(f">{number}\n{row}\n" for number, row in enumerate([example.sequence, *rows[index]]))
        (directory / f"{to_file_stem(example.id)}.a3m").write_text(a3m)


def _run_blast(directory: str, *command: str) -> str:
    environment = os.environ | {"BLAST_USAGE_REPORT": "false"}
    try:
        return subprocess.run(
            command, cwd=directory, env=environment, check=True, capture_output=True, text=True
        ).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise SetupError(f"{command[0]} (Debian: ncbi-blast+) failed: {error}") from None
