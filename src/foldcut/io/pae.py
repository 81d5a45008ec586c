"""Reads a predicted aligned error (PAE) matrix from JSON, NPY or NPZ, and maps its tokens to residues."""

import io
import math
from typing import NamedTuple

import gemmi
import msgspec
import numpy as np

from foldcut.core.arrays import Floats, Ints
from foldcut.core.limits import build_size_limit_error
from foldcut.errors import InputError

from .format_detection import BYTE_ORDER_MARK, is_zip_header
from .sources import StructureSource
from .streams import iter_decompressed_chunks, join_chunks


class PaeMatrix(NamedTuple):
    """A predictor's PAE for a whole complex."""

    values: Floats
    """Tokens x tokens, in angstroms."""
    token_chain_ids: list[str]
    """Each token's chain, or empty if the file does not list them."""


class _PaeDocument(msgspec.Struct):
    """The fields of all predictors. Rows stay unparsed, so that the matrix never exists as Python floats."""

    pae: list[msgspec.Raw] = []
    predicted_aligned_error: list[msgspec.Raw] = []
    distance: list[float] = []  # the flattened matrix of AlphaFold DB's versions 1 and 2
    token_chain_ids: list[str] = []


def read_pae_matrix(file: StructureSource) -> PaeMatrix | None:
    """Return the matrix in `file`, or None for a score file without one. Raise InputError if it is invalid."""
    with file.open() as stream:
        content = join_chunks(iter_decompressed_chunks(stream, file.limit))
    try:
        if is_zip_header(content) or content.startswith(np.lib.format.MAGIC_PREFIX):
            matrix: PaeMatrix | None = PaeMatrix(_parse_numpy(content, file.limit), [])
        else:
            matrix = _parse_json(content.removeprefix(BYTE_ORDER_MARK))
    except InputError:
        raise
    except Exception as error:  # NumPy, zipfile and msgspec raise errors of many types
        raise InputError(f"the file is truncated, or is not a matrix in JSON, NPY or NPZ ({error})") from None
    if matrix and (matrix.values.ndim != 2 or len(set(matrix.values.shape)) != 1):
        raise InputError(f"the matrix must be square, got the shape {matrix.values.shape}")
    return matrix


def map_residues_to_tokens(model: gemmi.Model, matrix: PaeMatrix) -> tuple[Floats, Ints]:
    """Return the coordinates (N x 3) of the C-alphas in `model`, and the index of each one's token in `matrix`.

    A standard residue is one token, and a ligand has one for each heavy atom. So has a modified residue, except in
    Boltz-2, where it is one token. Raise InputError unless one of these two rules gives the size of the matrix.
    """
    counts = []
    for split_modified_residues in (True, False):
        chain_ids, coordinates, tokens = _tokenise(model, split_modified_residues=split_modified_residues)
        if len(chain_ids) == len(matrix.values):
            # AlphaFold 3 may rename the chains, so only their boundaries are compared.
            expected, actual = _find_chain_starts(chain_ids), _find_chain_starts(matrix.token_chain_ids)
            if matrix.token_chain_ids and actual != expected:
                raise InputError(f"the matrix has chains from the tokens {actual}, and the structure from {expected}")
            return np.array(coordinates, np.float32), np.array(tokens)
        counts.append(len(chain_ids))
    raise InputError(
        f"the matrix has {len(matrix.values):,} rows, and the structure has {counts[0]:,} tokens "
        "(residues and ligand atoms)"
    )


def _tokenise(model: gemmi.Model, *, split_modified_residues: bool) -> tuple[list[str], list[list[float]], list[int]]:
    """Return each token's chain name, and the coordinates and the token index of each C-alpha."""
    chain_ids: list[str] = []
    coordinates, tokens = [], []
    for chain in model:
        is_polymer_chain = any(residue.het_flag != "H" and _is_standard(residue) for residue in chain)
        for residue in chain:
            is_ligand = not is_polymer_chain or residue.entity_type == gemmi.EntityType.NonPolymer
            is_split = is_ligand or (split_modified_residues and not _is_standard(residue))
            atom_names = [atom.name for atom in residue if not atom.is_hydrogen()] if is_split else ["CA"]
            if "CA" in atom_names and (alpha_carbon := residue.find_atom("CA", "*")):
                coordinates.append(alpha_carbon.pos.tolist())
                tokens.append(len(chain_ids) + atom_names.index("CA"))
            chain_ids += [chain.name] * len(atom_names)
    return chain_ids, coordinates, tokens


def _is_standard(residue: gemmi.Residue) -> bool:
    return gemmi.find_tabulated_residue(residue.name).is_standard()


def _find_chain_starts(chain_ids: list[str]) -> list[int]:
    return [index + 1 for index, chain_id in enumerate(chain_ids) if not index or chain_id != chain_ids[index - 1]]


def _parse_numpy(content: bytes, limit: int) -> Floats:
    values = np.load(io.BytesIO(content), allow_pickle=False)
    if isinstance(values, np.lib.npyio.NpzFile):
        assert values.zip is not None
        if sum(member.file_size for member in values.zip.infolist()) > limit:
            raise build_size_limit_error(limit)
        values = values[values.files[0] if len(values.files) == 1 else "pae"]
    with np.errstate(all="ignore"):  # Chain rejects values that overflow
        return np.asarray(values[0] if values.ndim == 3 and len(values) == 1 else values, np.float32)


def _parse_json(content: bytes) -> PaeMatrix | None:
    documents = msgspec.json.decode(content, type=_PaeDocument | tuple[_PaeDocument])
    document = documents[0] if isinstance(documents, tuple) else documents
    if document.distance:
        values = np.array(document.distance, np.float32).reshape(math.isqrt(len(document.distance)), -1)
    elif rows := document.pae or document.predicted_aligned_error:
        values = np.stack([np.array(msgspec.json.decode(row, type=list[float]), np.float32) for row in rows])
    else:
        return None
    return PaeMatrix(values, document.token_chain_ids)
