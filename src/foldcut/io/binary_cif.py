"""Converts BinaryCIF, which gemmi does not read, to mmCIF text."""

import io

import gemmi

from foldcut.core.limits import build_size_limit_error
from foldcut.errors import InputError

_MIN_VALUE_BYTES = 2  # a character and a separator


def convert_binary_cif(content: bytes, limit: int) -> bytes:
    """Return the BinaryCIF `content` as mmCIF. Raise InputError if it is corrupt, or expands past `limit` bytes."""
    from biotite.structure.io.pdbx import BinaryCIFFile  # the import takes a second

    document, value_count = gemmi.cif.Document(), 0
    try:
        for block_name, categories in BinaryCIFFile.read(io.BytesIO(content)).items():
            block = document.add_new_block(block_name)
            for name, category in categories.items():
                value_count += category.row_count * len(category)
                if value_count * _MIN_VALUE_BYTES > limit:
                    raise build_size_limit_error(limit)
                columns = {key: list(map(_quote, column.as_array(str).tolist())) for key, column in category.items()}
                block.set_mmcif_category(f"_{name}.", columns, raw=True)
    except InputError:
        raise
    except Exception as error:  # Biotite and msgpack raise errors of many types
        raise InputError(f"the file is not valid BinaryCIF, and may be truncated: {str(error)[:200]}") from None
    return document.as_string().encode()


def _quote(value: str) -> str:
    return value if value in (".", "?") else gemmi.cif.quote(value)
