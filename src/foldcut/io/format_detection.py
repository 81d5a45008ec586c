"""Detects a file's format from its name or its first bytes."""

import re

from foldcut.errors import InputError

STRUCTURE_SUFFIXES = (".pdb", ".ent", ".cif", ".mmcif", ".bcif", ".fcz")
FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fas", ".fsa", ".mpfa", ".pep", ".aa", ".fna", ".ffn")
ARCHIVE_SUFFIXES = (".tar", ".tgz", ".txz", ".tbz2", ".tzst", ".zip")
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
FOLDCOMP_MAGIC = b"FCMP"
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
SCORES_FILE_DESCRIPTION = "a predictor's PAE or score file; give the structure beside it"

ACCESSION = r"(?:[OPQ]\d[A-Z\d]{3}\d|[A-NR-Z]\d(?:[A-Z][A-Z\d]{2}\d){1,2})(?:-\d+)?"
"""The pattern of a UniProt accession, with an optional isoform number."""
ALPHAFOLD_DB_ID = re.compile(r"AF-(?P<entry>.+)-F(?P<fragment>\d+)-model_v\d+")

_KNOWN_SUFFIXES = frozenset({*STRUCTURE_SUFFIXES, *FASTA_SUFFIXES, ".a3m"})
_ASSEMBLY_SUFFIX = re.compile(r"\.pdb\d+")
_HIDDEN_PART = re.compile(r"/(?:__MACOSX/|\.+[^./])")
_STRUCTURE_LINE = re.compile(rb"^(?:ATOM  |HETATM[ \d]|HEADER  |REMARK  |CRYST1 |MODEL  |TITLE   |data_\S*\s*$)", re.M)
# Excludes keywords such as REMARK, which a log file may also contain.
_STRICT_STRUCTURE_LINE = re.compile(
    rb"^(?:ATOM  [ \d]{5} .{18,22}[ \d-]{4}\.\d|_atom_site\.|_entry\.id|HEADER {4})", re.M
)
_BINARY_CIF = re.compile(rb"(?:[\x82-\x8f]|\xde\0.)(?:\xaadataBlocks|\xa7encoder|\xa7version)")  # a MessagePack map
_ALPHAFOLD3_SAMPLE = re.compile(
    r"(?:([^/:]+?)(?:\.(?:tar|zip|t.z)[\w.]*)?[/:](?:\./)?)?(seed-\d+_sample-\d+)/model\.[^/]+$"
)
_HTML = re.compile(rb"\s*<(?:!doctype|html|head|body|\?xml)", re.IGNORECASE)

_SEQUENCE_FORMATS = {  # keyed by Biopython's format name
    "stockholm": rb"# STOCKHOLM",
    "clustal": rb"CLUSTAL|MUSCLE \(|PROBCONS|MSAPROBS|Kalign",
    "genbank": rb"LOCUS {2}",
    "swiss": rb"ID {3}\S+ +(?:Unr|R)eviewed;",
    "embl": rb"ID {3}\S+;",
    "pir": rb">(?:P1|F1);",
    "nexus": rb"(?i:#NEXUS)",
    "phylip-relaxed": rb"\d+[ \t]+\d+[^\n\d]{0,4}\n\s*\S+[ \t]+[A-Za-z.-]",
}
_UNSUPPORTED_FORMATS = {
    "a GROMACS GRO file; `gmx editconf` converts it to PDB": rb"[^\n]*\n *\d+\s*\n[ \d]{4}\d\w.{14} *-?\d+\.\d",
    "a MOL2 file; convert it to PDB": rb"(?:#[^\n]*\n|\s)*@<TRIPOS>",
    "FASTQ, which holds DNA": rb"@[^\n]*\n[^\n]*\n\+",
    SCORES_FILE_DESCRIPTION: rb'(?s)[\[{].*?"(?:pae|plddt|predicted_aligned_error|atom_chain_ids)"',
    "JSON; write its sequences as FASTA": rb"[\[{]",
    "a table (CSV or TSV); write its sequences as FASTA": rb"[^>;#\n][^\n]*?\w\"?[,;\t]+\"?[A-Za-z_][^\n]*(?:\n|$)",
    "a list of UniProt accessions; download their sequences or their models first": ACCESSION.encode()
    + rb"\s*(?:\n|$)",
}


def split_file_name(name: str) -> tuple[str, str]:
    """Return the id and the format suffix of the path `name`: `NP_1.2` and `.pdb` for `NP_1.2.pdb.gz`.

    An unknown suffix stays in the id.
    """
    base_name = name.rpartition("/")[2]
    if base_name.lower().endswith(COMPRESSION_SUFFIXES):
        base_name = base_name.rpartition(".")[0]
    stem, dot, suffix = base_name.rpartition(".")
    suffix = dot + suffix.lower()
    if suffix not in _KNOWN_SUFFIXES and _ASSEMBLY_SUFFIX.fullmatch(suffix):
        suffix = ".pdb"
    return (stem, suffix) if suffix in _KNOWN_SUFFIXES and stem else (base_name, "")


def get_structure_id(path: str) -> str:
    """Return the id of the structure at `path`. AlphaFold 3's `JOB/SAMPLE/model.cif` gives `JOB_SAMPLE_model`."""
    id = split_file_name(path)[0]
    match = _ALPHAFOLD3_SAMPLE.search(path) if id == "model" else None
    return "_".join(filter(None, (*match.groups(), id))) if match else id


def is_hidden(name: str) -> bool:
    """Return whether any component of the path `name` is a dotfile or `__MACOSX`."""
    return bool(_HIDDEN_PART.search(f"/{name}/"))


def has_protein_suffix(name: str) -> bool:
    """Return whether `name`, in a directory or archive, is an input. An A3M there belongs to another input."""
    id, suffix = split_file_name(name)
    return suffix not in ("", ".a3m") or id.lower().endswith(ARCHIVE_SUFFIXES)


def is_structure_header(head: bytes, *, strict: bool = False) -> bool:
    """Return whether `head` starts a structure file in any format. `strict` requires an unambiguous record."""
    text = head.removeprefix(BYTE_ORDER_MARK).lstrip()
    pattern = _STRICT_STRUCTURE_LINE if strict else _STRUCTURE_LINE
    is_binary = head.startswith(FOLDCOMP_MAGIC) or is_binary_cif_header(head)
    return is_binary or (not text.startswith(b">") and bool(pattern.search(text.replace(b"\r", b"\n"))))


def is_binary_cif_header(head: bytes) -> bool:
    """Return whether the bytes `head` start a BinaryCIF file."""
    return bool(_BINARY_CIF.match(head))


def is_tar_header(head: bytes) -> bool:
    """Return whether the decompressed bytes `head` start a tar archive."""
    return head[257:262] == b"ustar"


def is_zip_header(head: bytes) -> bool:
    """Return whether the bytes `head` start a zip archive."""
    return head.startswith((b"PK\3\4", b"PK\5\6"))


def detect_sequence_format(head: bytes) -> str:
    """Return Biopython's name for the format that starts with `head`; `fasta` includes a bare sequence.

    A recognised but unsupported format raises InputError.
    """
    check_is_text(head)
    text = b"\n".join(head.removeprefix(BYTE_ORDER_MARK).lstrip().splitlines()) + b"\n"
    for name, pattern in _SEQUENCE_FORMATS.items():
        if re.match(pattern, text):
            return name
    for description, pattern in _UNSUPPORTED_FORMATS.items():
        if b"\n>" not in text and re.match(pattern, text):
            raise InputError(f"the file is {description}")
    return "fasta"


def check_is_text(head: bytes) -> None:
    """Raise InputError if `head` starts an empty, HTML, UTF-16 or binary file."""
    if not head.removeprefix(BYTE_ORDER_MARK).strip():
        raise InputError("the file is empty")
    if _HTML.match(head.removeprefix(BYTE_ORDER_MARK)):
        raise InputError("the file is an HTML or XML page, perhaps the error page of a failed download")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError("the file is UTF-16 text; save it as UTF-8")
    if b"\0" in head:
        raise InputError("the file is binary data or corrupt, not PDB, mmCIF or FASTA text")
