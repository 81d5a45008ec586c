import gzip
from dataclasses import replace

import gemmi
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldcut
from foldcut.core.envelope import Envelope
from foldcut.io.format_detection import split_file_name
from foldcut.io.sources import BytesSource
from foldcut.io.streams import decompress
from foldcut.output.domain_files import add_domain_files

from support.inputs import UBIQUITIN, build_polyubiquitin, format_pdb, read_chain, read_gzip_text, read_inputs
from support.paths import DATA, EXAMPLE

CRAMBIN, SELENO = read_gzip_text(DATA / "1ejg.pdb.gz"), read_gzip_text(DATA / "1A8O.pdb.gz")
TRACE = read_chain(DATA / "1ubi_ca.pdb.gz")


def read_text(text, **options):
    content = text if isinstance(text, bytes) else text.encode()
    return read_inputs(BytesSource("x.pdb", "x", len(content), content), **options)


@pytest.mark.parametrize("entry", ["1A8O", "1LCD"])
def test_pdb_and_mmcif_give_the_same_chain(entry):
    (pdb,), (cif,) = read_inputs(DATA / f"{entry}.pdb.gz"), read_inputs(DATA / f"{entry}.cif.gz")
    assert (pdb.id, pdb.chain_name, pdb.chain.sequence) == (cif.id, cif.chain_name, cif.chain.sequence)
    assert np.array_equal(pdb.chain.coordinates, cif.chain.coordinates)
    assert np.array_equal(pdb.chain.numbers, cif.chain.numbers)


def test_selenomethionine_is_methionine():
    assert read_chain(DATA / "1A8O.pdb.gz").sequence.startswith("MDIRQGPKEPFRDYVDRFYKTLRAEQASQEVKNWMTET")


def test_alternate_locations_give_one_residue_each():
    chain = read_chain(DATA / "1ejg.pdb.gz")
    assert chain.numbers.tolist() == list(range(1, 47))


def test_insertion_codes_are_kept_and_a_peptide_has_no_domain():
    protease, peptide = foldcut.predict(DATA / "4ZHL.cif.gz")
    assert "60(A)" in [protease.chain.residue_name(index) for index in range(len(protease.chain))]
    assert (peptide.error, peptide.n_domains, peptide.chopping) == (None, 0, "")


def test_calcium_and_a_free_amino_acid_are_not_residues():
    ligands = (
        "HETATM  900 CA    CA A 200      10.000  10.000  10.000  1.00 20.00          CA\n"
        "ATOM    901  CA   CA A 201      12.000  10.000  10.000  1.00 20.00\n"
        "HETATM  902  CA  GLU A 300      60.000  10.000  10.000  1.00 20.00           C\n"
    )
    assert read_text(format_pdb(TRACE).replace("END\n", ligands))[0].chain.sequence == UBIQUITIN


def test_an_unknown_residue_in_the_chain_is_kept():
    text = format_pdb(TRACE).replace("ATOM      5  CA  VAL", "HETATM    5  CA  Q9Z")
    assert read_text(text)[0].chain.sequence == UBIQUITIN[:4] + "X" + UBIQUITIN[5:]


def test_unnamed_chains_are_told_apart_and_a_break_is_not_a_chain():
    one = format_pdb(replace(TRACE, name="")).replace("END", "TER")
    assert [(result.chain_name, len(result.chain)) for result in read_text(one + one)] == [("", 76), ("", 76)]
    lines = one.splitlines(keepends=True)
    assert [len(result.chain) for result in read_text("".join([*lines[:30], "TER\n", *lines[35:]]))] == [71]


def test_charmm_segments_are_chains():
    lines = format_pdb(TRACE).splitlines()[:-1]
    shifted = format_pdb(replace(TRACE, coordinates=TRACE.coordinates + 40)).splitlines()[:-1]
    text = "".join(
        f"{line[:72]}{segment}\n"
        for segment, segment_lines in (("PROA", lines), ("PROB", shifted))
        for line in segment_lines
    )
    results = [
        replace(result, segmentation=foldcut.predict(result.chain)[0].segmentation) for result in read_text(text)
    ]
    envelope = Envelope(results[0].source, results)
    add_domain_files(envelope)
    assert [result.chain.sequence for result in results] == [UBIQUITIN] * 2
    assert [file.content.count(b"ATOM") for file in envelope.domain_files] == [
        len(result.domains[0]) for result in results
    ]


def test_a_long_chain_name():
    structure = gemmi.read_structure(str(DATA / "1A8O.cif.gz"))
    structure[0][0].name = "heavy_chain_1"
    for residue in structure[0][0]:
        residue.subchain = "a_long_subchain"
    (result,) = read_text(structure.make_mmcif_document().as_string(), chains=("heavy_chain_1",))
    assert (result.chain_name, len(result.chain)) == ("heavy_chain_1", 70)


@pytest.mark.parametrize("entry", ["1A8O.pdb.gz", "1A8O.cif.gz"])
@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.replace("\n", "\r\n"),
        lambda t: t.replace("\n", "\r"),
        lambda t: "\ufeff" + t,
        lambda t: "\n" + t.rstrip(),
        lambda t: t.replace(" CA ", "\x1b[01;31m\x1b[K CA \x1b[m\x1b[K"),
    ],
)
def test_other_ways_of_saving_change_nothing(entry, save):
    assert np.array_equal(
        read_text(save(read_gzip_text(DATA / entry)))[0].chain.coordinates, read_chain(DATA / entry).coordinates
    )


def truncate_in_atoms(text):
    return text[: text.index("\n", text.index("\nATOM") + 9000) + 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>404</html>", "HTML"),
        (gzip.compress(SELENO.encode())[:3000], "compressed data is truncated"),
        (truncate_in_atoms(SELENO), "truncated"),
        (truncate_in_atoms(read_gzip_text(DATA / "1A8O.cif.gz")), "truncated"),
        (format_pdb(TRACE)[: 3000 + 30], "truncated"),
        (bytes(range(256)), "binary"),
        (SELENO.encode("utf-16"), "UTF-16"),
        ("hello\n", "no atoms"),
        (format_pdb(TRACE).replace("    5  CA", "\xa0   5  CA"), "no-break space"),
        ("".join(line for line in SELENO.splitlines(True) if "HOH" in line), "no protein"),
        (format_pdb(TRACE).replace(f"{TRACE.coordinates[3, 0]:8.3f}", "     nan"), "residue 4 are NaN"),
        (format_pdb(TRACE).replace(f"{TRACE.coordinates[3, 0]:8.3f}", "********"), "not a number"),
        (format_pdb(replace(TRACE, coordinates=TRACE.coordinates / 10)), "in nm"),
        (format_pdb(replace(TRACE, numbers=[*range(1, 41), *range(1, 37)])), "appears twice"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_names_itself_and_the_cause(content, cause):
    (result,) = read_text(content)
    assert str(result.error).startswith("x.pdb")
    assert cause in str(result.error)


def test_unknown_chain_does_not_affect_the_others():
    known, unknown = read_inputs(EXAMPLE, chains=("B", "Z"))
    assert (known.chain_name, known.error) == ("B", None)
    assert "no protein chain named 'Z'; the file has A, B" in str(unknown.error)


def test_limits_are_named():
    with pytest.raises(foldcut.InputError, match="limit of 40,000"):
        foldcut.Chain("long", "A" * 40_001)
    with pytest.raises(foldcut.InputError, match="limit of 1 MiB"):
        decompress(gzip.compress(bytes(2**21)), 2**20)


@pytest.mark.parametrize(
    ("name", "id"), [("NP_1.2.pdb.gz", "NP_1.2"), ("a/b.CIF", "b"), ("1abc.pdb1", "1abc"), ("x.1", "x.1")]
)
def test_ids(name, id):
    assert split_file_name(name)[0] == id


@given(st.lists(st.tuples(st.integers(-999, 9999), st.sampled_from("  AB")), min_size=76, max_size=76, unique=True))
def test_any_numbering_is_read_as_it_was_written(names):
    chain = replace(TRACE, numbers=[number for number, _ in names], insertion_codes="".join(code for _, code in names))
    parsed = read_text(format_pdb(chain))[0].chain
    assert parsed.sequence == UBIQUITIN
    assert [parsed.residue_name(index) for index in range(76)] == [
        f"{n}({c})" if c != " " else str(n) for n, c in names
    ]


@given(st.integers(0, len(CRAMBIN)), st.integers(0, 300), st.binary(max_size=20))
def test_corruption_gives_a_chain_or_an_input_error(start, lost, noise):
    results = read_text(CRAMBIN[:start].encode() + noise + CRAMBIN[start + lost :].encode())
    assert all(result.chain or isinstance(result.error, foldcut.InputError) for result in results)


class TestPlddt:
    model, labels = build_polyubiquitin(2, linker=40)
    values = model.plddt + np.random.default_rng(0).normal(0, 2, len(model))

    @pytest.mark.parametrize("path", [EXAMPLE, DATA / "3mht.pdb.gz", DATA / "1A8O.pdb.gz", DATA / "1ejg.pdb.gz"])
    def test_b_factors_without_a_header_are_not_plddt(self, path):
        atoms = "".join(line for line in read_gzip_text(path).splitlines(True) if line.startswith("ATOM"))
        assert all(result.chain.plddt is None for result in read_text(atoms))

    @pytest.mark.parametrize("scale", [1, 100])
    def test_values_that_rise_with_burial_are_plddt(self, scale):
        assert read_text(format_pdb(self.model, self.values / scale))[0].chain.plddt == pytest.approx(
            self.values, abs=0.6
        )

    def test_modelcif_metric_replaces_constant_b_factors(self):
        structure = gemmi.read_pdb_string(format_pdb(self.model))
        structure.setup_entities()
        for number, residue in enumerate(structure[0][0], 1):
            residue.subchain, residue.label_seq = "A", number
        columns = "".join(
            f"_ma_qa_metric_local.{name}\n" for name in ("metric_id", "label_asym_id", "label_seq_id", "metric_value")
        )
        metric_rows = "".join(f"1 A {number} {value:.2f}\n" for number, value in enumerate(self.values, 1))
        text = (
            structure.make_mmcif_document().as_string()
            + f"_ma_qa_metric.id 1\n_ma_qa_metric.type pLDDT\nloop_\n{columns}{metric_rows}"
        )
        assert read_text(text)[0].chain.plddt == pytest.approx(self.values, abs=0.01)

    def test_constant_is_not_plddt_despite_predictor_header(self):
        assert read_text("TITLE     ALPHAFOLD PREDICTION\n" + format_pdb(self.model))[0].chain.plddt is None

    def test_an_experiments_header_and_the_option_win(self):
        text = format_pdb(self.model, self.values)
        experiment = "TITLE     SOLVED WITH ALPHAFOLD\nEXPDTA    X-RAY DIFFRACTION\n" + text
        assert read_text(experiment)[0].chain.plddt is None
        assert read_text(experiment, plddt="yes")[0].chain.plddt is not None
        assert read_text(text, plddt="no")[0].chain.plddt is None
