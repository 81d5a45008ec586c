"""Reduces mmCIF text to its C-alpha rows and a few header categories, so that gemmi parses less."""

import re

import numpy as np

from foldcut.core.arrays import Ints

# A category's lines, up to one that starts something else. A text field between two `;` lines may hold anything.
_CATEGORY = rb"(?:\n(?!\#|loop_|data_|_(?!%s))(?:;(?:[^\n]*\n)+?;)?[^\n]*)*"
_ATOM_TAGS = re.compile(rb"\nloop_\s*?(?:\n[ \t]*_atom_site\.\S+[ \t\r]*)+\n")
_END_OF_ROWS = (b"\n#", b"\nloop_", b"\n_", b"\ndata_")
_IS_END_MARKER_START = np.isin(np.arange(256), [marker[1] for marker in _END_OF_ROWS])


def filter_mmcif_text(text: bytes, categories: tuple[bytes, ...]) -> bytes:
    """Return one data block with the `categories` and the C-alpha rows of `text`.

    `text` is returned unchanged unless its `_atom_site` loop has one row on each line.
    """
    start = text.find(b"\n_atom_site.")
    tags = _ATOM_TAGS.match(text, max(text.rfind(b"\nloop_", 0, start), 0))
    if tags is None or tags.end() < start:
        return text
    characters = np.frombuffer(text, np.uint8, offset=tags.end() - 1)
    newlines = np.flatnonzero(characters[:-1] == ord("\n"))
    end_candidates = (newlines[_IS_END_MARKER_START[characters[newlines + 1]]] + tags.end() - 1).tolist()
    end = next((offset for offset in end_candidates if text.startswith(_END_OF_ROWS, offset)), len(text))
    rows = _find_alpha_carbon_rows(text, tags.end() - 1, end, newlines)
    column_count = tags[0].count(b"_atom_site.")
    trailing_text = text[end : end + 4096].lstrip()
    has_more_rows = bool(re.match(rb"(?:#[^\n]*\s+)+(?:ATOM|HETATM)", trailing_text))  # past a comment among the rows
    if not rows or has_more_rows or any(len(row.split()) != column_count for row in (rows[0], rows[-1])):
        return text
    other_text = text[: tags.start()] + text[end:]
    header = b"".join(_extract_category(other_text, name) for name in categories).decode(errors="replace").encode()
    return b"data_reduced" + header + tags[0] + b"".join(rows)


def _find_alpha_carbon_rows(text: bytes, start: int, end: int, newlines: Ints) -> list[bytes]:
    """Return the lines of `text[start:end]` with the token CA. `newlines` are offsets from `start`, a newline."""
    characters = np.frombuffer(text, np.uint8, end - start, start)
    offsets = np.flatnonzero(characters[1:-2] == ord("C"))
    offsets = offsets[characters[offsets + 2] == ord("A")]
    offsets = offsets[(characters[offsets] < ord("0")) & (characters[offsets + 3] < ord("0"))]
    lines = np.unique(newlines.searchsorted(offsets, side="right"))
    line_starts = np.append(newlines + start, len(text))
    return [
        text[first + 1 : last + 1]
        for first, last in zip(line_starts[lines - 1].tolist(), line_starts[lines].tolist(), strict=True)
    ]


def _extract_category(text: bytes, name: bytes) -> bytes:
    start = text.find(b"\n_" + name)
    if start < 0:
        return b""
    lines = re.compile(_CATEGORY % re.escape(name)).match(text, start)
    is_loop = text[max(start - 32, 0) : start].rstrip().endswith(b"loop_")
    return (b"\nloop_" if is_loop else b"") + (lines[0] if lines else b"")
