"""Reads and formats tab-separated tables with a header row."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from xopen import xopen

from foldcut.errors import SetupError

csv.field_size_limit(2**24)


def open_text(path: Path) -> IO[str]:
    """Return the file at `path`, which may be compressed, as a UTF-8 text stream."""
    return xopen(path, "rt", threads=0, encoding="utf-8-sig", errors="replace", newline="")


def read_rows(path: Path, required: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yield the non-blank rows of the table at `path`, keyed by lowercase column name.

    Raise SetupError if the file is unreadable or lacks a `required` column.
    """
    try:
        with open_text(path) as stream:
            rows = (
                [cell.strip() for cell in row] for row in csv.reader(stream, delimiter="\t") if "".join(row).strip()
            )
            header = [name.lower() for name in next(rows, [])]
            if missing := [name for name in required if name not in header]:
                raise SetupError(f"{path} must be tab-separated, with a first row that names the column {missing[0]!r}")
            for row in rows:
                if any(row[len(header) :]):
                    raise SetupError(f"{path}: the row for {row[0]!r} has more cells than the header")
                yield dict(zip(header, row + [""] * len(header), strict=False))
    except (OSError, EOFError, csv.Error) as error:
        raise SetupError(f"{path} cannot be read: {error}") from None


def format_tsv_line(cells: Sequence[object]) -> str:
    """Return `cells` as one tab-separated line. Only a cell that starts with a quotation mark is quoted."""
    quoted = ('"' + cell.replace('"', '""') + '"' if cell.startswith('"') else cell for cell in map(str, cells))
    return "\t".join(quoted) + "\n"
