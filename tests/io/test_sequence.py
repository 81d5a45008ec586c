import gzip
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.inputs import UBIQUITIN, read_inputs

GENBANK_STYLE = "\n".join(
    f"{index + 1:9} " + " ".join(textwrap.wrap(UBIQUITIN[index : index + 30].lower(), 10)) for index in (0, 30, 60)
)


@pytest.mark.parametrize(
    "content",
    [
        f">u first\n{UBIQUITIN}".encode(),
        gzip.compress(f">u\n{UBIQUITIN}\n".encode()),
        f"\ufeff\r\n>u\r\n\r\n{UBIQUITIN[:40]}\r\n{UBIQUITIN[40:]}*\r\n\r\n".encode(),
        f">u\r{UBIQUITIN}\r".encode(),
        f"; a comment\n> u\n{GENBANK_STYLE}\n".encode(),
        f">u caf\xe9\n--{UBIQUITIN[:9]}.-{UBIQUITIN[9:]}-\n".encode("latin-1"),
        f"{UBIQUITIN[:40]}\n{UBIQUITIN[40:]}\n".encode(),
    ],
)
@pytest.mark.parametrize("name", ["u.fasta", "u"])
def test_fasta_variants(tmp_path, content, name):
    (tmp_path / name).write_bytes(content)
    assert [(result.id, result.chain.sequence) for result in read_inputs(tmp_path / name)] == [("u", UBIQUITIN)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ATGGCGTACGTTAGCNNAT", "DNA or RNA"),
        ("auggcguacguuagc", "DNA or RNA"),
        ("", "empty"),
        ("MKV*LLA", "residue 4 is '*'"),
        ("Sequence unavailable", "not a sequence"),
        ("MKVL" * 50_000, "limit of 40,000"),
    ],
    ids=["dna", "rna", "empty", "stop", "words", "long"],
)
def test_bad_record_does_not_affect_its_neighbours(text, cause):
    before, bad, after = read_inputs(f">a\nMKV\n>bad one\n{text}\n>c\nBZUOXAAAAGGG\n")
    assert (before.chain.sequence, after.chain.sequence) == ("MKV", "BZUOXAAAAGGG")
    assert "(bad)" in str(bad.error)
    assert cause in str(bad.error)


def test_a_string_is_a_sequence_unless_it_looks_like_a_path():
    assert read_inputs(UBIQUITIN)[0].chain.sequence == UBIQUITIN
    for mistyped in ("1ABC", "models", "missing.pdb"):
        assert "No such file" in str(read_inputs(mistyped)[0].error)


def test_a_structure_method_refuses_a_sequence():
    assert "hybrid needs a structure" in str(read_inputs(UBIQUITIN, method="hybrid")[0].error)


@given(
    st.lists(st.text("DEFHIKLMPQRSVWYX", min_size=1, max_size=200), min_size=1, max_size=5),
    st.integers(1, 80),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_wrapping_changes_nothing(sequences, width, newline):
    text = "".join(
        newline.join([f">s{index}", *textwrap.wrap(sequence, width), ""]) for index, sequence in enumerate(sequences)
    )
    assert [(result.id, result.chain.sequence) for result in read_inputs(text)] == [
        (f"s{index}", sequence) for index, sequence in enumerate(sequences)
    ]
