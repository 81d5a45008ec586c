"""A script for PyMOL or ChimeraX that loads each structure, and selects and colours its domains."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import gemmi
import numpy as np

from foldcut.core.chain import Chain
from foldcut.core.result import Result
from foldcut.errors import InputError, SetupError
from foldcut.io.files import write_atomically
from foldcut.io.parsing import convert_to_text, parse_structure
from foldcut.io.sources import FileSource, StructureSource
from foldcut.io.streams import iter_decompressed_chunks, join_chunks
from foldcut.io.structure import StructureFile

from .viewers import Viewer, is_chain_selectable

_SAFE_PATH = re.compile(r"[\w /.,+=@~()-]+")  # both programs interpret other characters, even inside quotes
_LOADABLE_SUFFIXES = (".pdb", ".ent", ".cif", ".mmcif", ".pdb.gz", ".ent.gz", ".cif.gz", ".mmcif.gz")


class ViewerScript:
    """A script for `viewer`, to be saved at `path`.

    A structure that the viewer cannot open in place, such as an archive member, is copied to a directory beside `path`.
    """

    def __init__(self, viewer: Viewer, path: Path) -> None:
        self._viewer = viewer
        self._directory = path.absolute().with_name(f"{path.stem}_structures")
        self._lines = [f"# Domains by foldcut, for {viewer.title}"]
        self._used_names: set[str] = set()

    def add(self, results: Sequence[Result]) -> None:
        """Add the successful ones of one source's `results`. Raise InputError if the source is a sequence."""
        if not (results := [result for result in results if result.segmentation]):
            return
        source = results[0].source
        if not source.is_structure:
            raise InputError(f"{self._viewer.title} needs a structure, got a sequence")
        if not isinstance(source, StructureSource):  # merged fragments, whose files have different coordinate frames
            assert results[0].chain is not None
            self._add_chain(results[0], _build_trace(results[0].chain))
            return
        parsed = parse_structure(source)
        names = {chain.name.strip() for chain in parsed.alpha_carbons[0] if parsed.is_mmcif or len(chain.name) < 2}
        are_selectable = all(is_chain_selectable(result) and result.chain_name in names for result in results)
        if are_selectable and (len(names) == 1 or "" not in names):
            self._add_file(source, results, "cif" if parsed.is_mmcif else "pdb")
            return
        file = StructureFile(source)  # the chain names are ambiguous, so each chain becomes an object
        for result in results:
            assert result.chain is not None
            self._add_chain(result, file.extract_residues(result.chain_index, np.arange(len(result.chain))))

    def render(self) -> str:
        """Return the text of the script."""
        return "\n".join(self._lines) + "\n"

    def _add_file(self, source: StructureSource, results: Sequence[Result], format: str) -> None:
        name = self._reserve_name(self._viewer.format_object_name(source.alias or source.id))
        path = _get_loadable_path(source) or self._write_copy(name, format, _read_as_text(source))
        self._lines += ["", self._viewer.format_load(path, format, name)]
        for result in results:
            self._add_colour_commands(result, self._viewer.format_chain_selector(name, result.chain_name or None))

    def _add_chain(self, result: Result, structure: gemmi.Structure) -> None:
        name = self._reserve_name(self._viewer.format_object_name(result.unique_id))
        structure.name = name
        structure[0][0].name = "A"
        structure.entities.clear()  # entities and subchains are derived from the chain name
        structure.add_entity_types()
        structure.assign_subchains(force=True)
        structure.setup_entities()
        path = self._write_copy(name, "cif", structure.make_mmcif_document().as_string().encode())
        self._lines += ["", self._viewer.format_load(path, "cif", name)]
        self._add_colour_commands(result, self._viewer.format_chain_selector(name, None))

    def _add_colour_commands(self, result: Result, selector: str) -> None:
        assert result.chain is not None
        domains = {
            self._reserve_name(self._viewer.format_selection_name(result.domain_id(number))): domain
            for number, domain in result.numbered_domains
        }
        self._lines += self._viewer.build_colour_commands(selector, result.chain, domains)

    def _reserve_name(self, name: str) -> str:
        """Return an unused variant of `name`. Objects and selections share one case-insensitive namespace."""
        name = next(candidate for candidate in _iter_candidate_names(name) if candidate.lower() not in self._used_names)
        self._used_names.add(name.lower())
        return name

    def _write_copy(self, name: str, format: str, content: bytes) -> Path:
        """Write `content` and return its path. Never overwrite a file, since an earlier script may load it."""
        if not _SAFE_PATH.fullmatch(str(self._directory)):
            raise SetupError(
                f"{self._viewer.title} cannot open the directory {self._directory}; "
                "choose an --output path with only letters, digits, spaces and _/.,+=@~()-"
            )
        self._directory.mkdir(exist_ok=True)
        paths = (self._directory / f"{stem}.{format}" for stem in _iter_candidate_names(name))
        path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
        write_atomically(path, content)
        return path


def _iter_candidate_names(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in count(2))


def _get_loadable_path(source: StructureSource) -> Path | None:
    """Return the path of `source` if it is a whole file that a viewer can open, or else None."""
    if not isinstance(source, FileSource) or source.offset or source.may_crash_reader:
        return None
    path = Path(source.path).absolute()
    return path if path.name.endswith(_LOADABLE_SUFFIXES) and _SAFE_PATH.fullmatch(str(path)) else None


def _read_as_text(source: StructureSource) -> bytes:
    with source.open() as stream:
        content = join_chunks(iter_decompressed_chunks(stream, source.limit))
    return convert_to_text(content, source.limit)


def _build_trace(chain: Chain) -> gemmi.Structure:
    """Return the C-alphas of `chain` as a structure, with pLDDT in the B-factor column."""
    assert chain.coordinates is not None
    residues = gemmi.Chain("A")
    for position, (code, coordinates) in enumerate(zip(chain.sequence, chain.coordinates.tolist(), strict=True)):
        atom, residue = gemmi.Atom(), gemmi.Residue()
        atom.name, atom.element, atom.pos = "CA", gemmi.Element("C"), gemmi.Position(*coordinates)
        atom.b_iso = 0 if chain.plddt is None else float(chain.plddt[position])
        residue.name = gemmi.expand_one_letter(code, gemmi.ResidueKind.AA) or "UNK"
        residue.seqid = gemmi.SeqId(chain.residue_number(position), " ")
        residue.add_atom(atom)
        residues.add_residue(residue)
    structure, model = gemmi.Structure(), gemmi.Model(1)
    model.add_chain(residues)
    structure.add_model(model)
    return structure
