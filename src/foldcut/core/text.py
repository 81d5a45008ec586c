"""Escaping of users' text for messages, table cells and file names."""

import re
from hashlib import sha256

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_FORMULA_STARTS = ("=", "+", "-", "@")
_UNSAFE_FILE_NAME_CHARACTER = re.compile(r"[^\w.+=@~-]|^[.~-]")
_MAX_STEM_BYTES = 160  # file names are limited to 255 bytes, suffixes included


def to_printable(text: str) -> str:
    """Return `text` as one line, with control characters as backslash escapes."""
    if text.isprintable():
        return text
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_spreadsheet_cell(text: str) -> str:
    """Return `text` made printable, with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    text = to_printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def to_file_stem(id: str) -> str:
    """Return `id` as a file name that has no path separator, is not hidden and does not look like a flag."""
    stem = _UNSAFE_FILE_NAME_CHARACTER.sub("_", id) or "_"
    if len(encoded := stem.encode()) > _MAX_STEM_BYTES:
        return f"{encoded[: _MAX_STEM_BYTES - 9].decode(errors='ignore')}_{sha256(encoded).hexdigest()[:8]}"
    return stem
