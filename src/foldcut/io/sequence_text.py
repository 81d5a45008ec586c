"""Normalises and validates sequence text as users type or paste it."""

import re

from foldcut.core.limits import MAX_RESIDUES
from foldcut.errors import InputError

CHAIN_SEPARATOR = re.compile(r"[:/]+")
"""ColabFold joins a complex's chains with a colon, and ProteinMPNN with a slash."""

_IGNORED = re.compile(r"[\s\d.\-\ufeff\u200b\x1a]+")  # spacing, line numbers, alignment gaps, invisible characters
_NON_LETTER = re.compile(r"[^A-Za-z]")
_MIN_NUCLEOTIDE_FRACTION = 0.95
_RARE_LETTERS = re.compile("[BJOUZ]", re.IGNORECASE)  # one letter in eight of English, and next to none of a protein
_MAX_RARE_FRACTION = 0.03
_BLOCK_LENGTHS = (3, 5, 10)  # programs print a sequence in blocks of these
_ONE_LETTER_CODES = dict(
    zip(
        "ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL SEC PYL XAA TER".split(),  # noqa: SIM905
        "ARNDCQEGHILKMFPSTWYVUOX*",
        strict=True,
    )
)


def clean_sequence(text: str) -> str:
    """Return the uppercase sequence of one chain in `text`. Raise InputError if it is not a protein."""
    sequence = _IGNORED.sub("", text)
    if len(sequence) > MAX_RESIDUES + 1:
        _reject_nucleotides(sequence[:MAX_RESIDUES].upper())
        raise InputError(f"the sequence is longer than the limit of {MAX_RESIDUES:,} residues for a chain")
    if translated := _translate_three_letter_codes(text, sequence):
        sequence = translated
    else:
        _reject_prose(text, sequence)
    sequence = sequence.rstrip("*")
    if not sequence:
        raise InputError("the record is empty: it has no sequence")
    if invalid_match := _NON_LETTER.search(sequence):
        cause = "a stop inside the sequence" if invalid_match[0] == "*" else "which is no amino acid"
        raise InputError(f"residue {invalid_match.start() + 1} is {invalid_match[0]!r}, {cause}")
    _reject_nucleotides(sequence := sequence.upper())
    return sequence


def check_is_bare_sequence(text: str) -> None:
    """Raise InputError unless `text`, which has no `>` header, is unambiguously a sequence."""
    sequence = _IGNORED.sub("", CHAIN_SEPARATOR.sub("", text)).rstrip("*")
    if _translate_three_letter_codes(text, sequence):
        return
    lines = [_IGNORED.sub("", line) for line in text.splitlines()]
    widths = [len(line) for line in lines if line]
    has_rare_letters = len(_RARE_LETTERS.findall(sequence)) > _MAX_RARE_FRACTION * len(sequence)
    has_words = has_rare_letters or re.search("[a-z][-.]+[a-z]", text) or any(map(_is_prose, text.splitlines()))
    if invalid_match := _NON_LETTER.search(sequence):
        cause = f"it has {invalid_match[0]!r}, which is no amino acid"
    elif re.search(r"[A-Za-z]\d|^\S*\d[A-Za-z]", text):
        cause = "it has a name or an identifier"
    elif not (sequence.isupper() or sequence.islower()) or has_words:
        cause = "it has words"
    elif len(widths) > 1 and 2 * widths[0] < widths[1]:
        cause = "its first line looks like a title"
    else:
        return
    raise InputError(f"the text is not a sequence: {cause}. If it is one, put a `>` header above it")


def _reject_prose(text: str, sequence: str) -> None:
    """Raise InputError if `text` has a line of words, such as "Sequence unavailable"."""
    if sequence.isupper():
        return
    for line in text.splitlines():
        is_suspect = not sequence.islower() or _RARE_LETTERS.search(line)
        if is_suspect and not line.isupper() and _is_prose(line):
            raise InputError(f"the text is not a sequence: it has the words {line.strip()[:60]!r}")


def _is_prose(line: str) -> bool:
    """Return whether `line` has spaces other than those of a sequence printed in fixed-width blocks."""
    *lengths, last = [len(word) for word in line.split() if not word.isdigit()] or [0]
    is_in_blocks = len(set(lengths)) == 1 and (lengths[0] in (1, *_BLOCK_LENGTHS) or lengths[0] >= 20)
    return bool(lengths) and not (is_in_blocks and last <= lengths[0]) and min(lengths) < 20


def _translate_three_letter_codes(text: str, sequence: str) -> str:
    """Return the sequence for `text` such as Ala-Glu-Val, ALA GLU VAL or AlaGluVal, or else an empty string."""
    if len(sequence) < 9 or sequence[:3].upper() not in _ONE_LETTER_CODES:
        return ""
    codes = re.findall("[A-Z][a-z]+|[A-Za-z]+", text)
    if all(code.upper() in _ONE_LETTER_CODES for code in codes):
        return "".join(_ONE_LETTER_CODES[code.upper()] for code in codes)
    return ""


def _reject_nucleotides(sequence: str) -> None:
    counts = [sequence.count(base) for base in "ACGTU"]
    # Poly-A or GA repeats may be protein, and so may a peptide of three kinds.
    has_varied_bases = sum(map(bool, counts)) >= (3 if len(sequence) >= 12 else 4)
    if has_varied_bases and sum(counts) + sequence.count("N") >= _MIN_NUCLEOTIDE_FRACTION * len(sequence):
        raise InputError("the sequence looks like DNA or RNA, not protein; translate it first")
