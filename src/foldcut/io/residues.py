"""Maps residue names, as the PDB and force fields write them, to amino acids."""

import functools

import gemmi

_STANDARD = {gemmi.expand_one_letter(letter, gemmi.ResidueKind.AA) for letter in "ACDEFGHIKLMNPQRSTVWY"}
# The states of protonation and bonding that AMBER, CHARMM, GROMOS and OPLS name.
_FORCE_FIELD_VARIANTS = {
    "ARG": "ARN ARGN",
    "ASN": "ASN1",
    "ASP": "ASH AS4 ASPH ASPP ASPT",
    "CYS": "CYX CYM CYN CYSH CYS1 CYS2",
    "GLN": "QLN",
    "GLU": "GLH GL4 GLUH GLUP GLUT",
    "HIS": "HID HIE HIP HSD HSE HSP HISA HISB HISD HISE HISH HISP HIS1 HSPT",
    "LYS": "LYN LYP LSN LYSH LYSN LYSP",
    "TYR": "TYM TYRU",
}
_PARENTS = {state: parent for parent, states in _FORCE_FIELD_VARIANTS.items() for state in states.split()}
_NOT_RESIDUES = frozenset({"CA", "CAL", "CA2", "ACE", "NMA", "NME", "NAC", "NHE", "NH2", "CT3"})  # calcium, and caps


def normalise_residue_name(name: str) -> str | None:
    """Return the standard name for the force-field residue `name`, or None. AMBER prefixes termini with N or C."""
    if len(name) == 4 and name[0] in "NC" and name not in _PARENTS:
        return _PARENTS.get(name[1:]) or (name[1:] if name[1:] in _STANDARD else None)
    return _PARENTS.get(name)


@functools.lru_cache(maxsize=4096)
def get_residue_code(residue: bytes) -> bytes:
    """Return the one-letter code of the name `residue`: `?` if it is unknown, empty if it is no amino acid."""
    name = residue.decode("latin-1")
    if name in _NOT_RESIDUES:
        return b""
    residue_info = gemmi.find_tabulated_residue(normalise_residue_name(name) or name)
    if residue_info.is_amino_acid():
        return (residue_info.one_letter_code.strip() or "X").upper().encode()
    return b"" if residue_info.found() else b"?"
