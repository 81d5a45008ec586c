"""--write-domains: the files' content, and their consistency with the table over reruns."""

import shutil
from dataclasses import replace

import gemmi
import numpy as np
import pytest

import foldcut
from foldcut.core.envelope import Envelope
from foldcut.core.options import PredictionOptions
from foldcut.output.domain_files import add_domain_files
from foldcut.output.domain_structures import convert_plddt_to_b_factor

from support.commands import invoke_predict, parse_tsv, read_files
from support.inputs import UBIQUITIN, build_polyubiquitin, format_pdb, read_gzip_text, read_inputs
from support.paths import DATA, EXAMPLE

TRACE = DATA / "1ubi_ca.pdb.gz"


def build_files(inputs, *domains, **options):
    """Return the text of each file, by name, for the first chain of `inputs` with these `domains`."""
    result = replace(read_inputs(inputs)[0], segmentation=foldcut.Segmentation(domains, 1.0, ""))
    envelope = Envelope(result.source, [result])
    add_domain_files(envelope, PredictionOptions(write_domains="unused", **options))
    return {file.stem + file.suffix: file.content.decode() for file in envelope.domain_files}


def build_domain(*segments, group=None):
    return foldcut.Domain(segments, 1.0, group=group)


def build_fasta(inputs, *segments, **options):
    """Return the header and the sequence of one domain."""
    (text,) = build_files(inputs, build_domain(*segments), domain_format="fasta", **options).values()
    return text.splitlines()


@pytest.mark.parametrize("path", [DATA / "3mht.pdb.gz", DATA / "4ZHL.cif.gz", DATA / "1ejg.pdb.gz"])
def test_domain_files_have_all_atoms_and_the_authors_numbers(tmp_path, path):
    row = parse_tsv(invoke_predict(path, "--write-domains", tmp_path).stdout)[0]
    files = sorted(tmp_path.iterdir())
    assert len(files) == int(row["n_domains"])
    original = gemmi.read_structure(str(path))[0][row["chain"]]
    atoms = {(str(residue.seqid), residue.name): len(residue) for residue in original}
    for file, chopping in zip(files, row["chopping"].split(","), strict=True):
        residues = gemmi.read_structure(str(file))[0][row["chain"]]
        assert all(len(residue) == atoms[str(residue.seqid), residue.name] for residue in residues)
        domain = read_inputs(file)[0].chain
        assert chopping.startswith(domain.residue_name(0))
        assert chopping.endswith(domain.residue_name(len(domain) - 1))


def test_domain_file_names_are_distinct_and_inside_the_directory(tmp_path):
    fasta = "".join(
        f">{id}\n{UBIQUITIN[start:]}\n" for start, id in enumerate(["../up", "/abs", "same", "same", "x" * 500])
    )
    for _ in range(2):
        invoke_predict("-", "--write-domains", tmp_path / "out", stdin=fasta)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert (
        len({path.read_text() for path in (tmp_path / "out").glob("[!.]*.fasta")})
        == len(list((tmp_path / "out").iterdir()))
        == 5
    )


def test_rerun_replaces_the_files_of_its_inputs_and_keeps_the_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    invoke_predict(EXAMPLE, TRACE, "--write-domains", tmp_path)
    arguments = [EXAMPLE, "--write-domains", tmp_path, "--domains", 1, "--format", "domains", "--no-names"]
    rows = parse_tsv(invoke_predict(*arguments).stdout)
    assert sorted(read_files(tmp_path)) == ["1ubi_ca_A_01.pdb", "3hsy_A_01.pdb", "3hsy_B_01.pdb", "notes.txt"]
    for row in rows:
        assert read_inputs(tmp_path / f"{row['domain_id']}.pdb")[0].chain.sequence_md5 == row["sequence_md5"]


@pytest.mark.parametrize("conflict", ["edited", "foreign", "other input"])
def test_file_of_another_origin_is_refused_before_any_file_changes(tmp_path, conflict):
    directory = tmp_path / "files"
    first = shutil.copy(TRACE, tmp_path) if conflict == "other input" else TRACE
    invoke_predict(EXAMPLE, first, "--write-domains", directory)
    path = directory / "1ubi_ca_A_01.pdb"
    if conflict != "other input":
        path.write_text(path.read_text().replace("MET", "ALA") if conflict == "edited" else "mine")
    before = read_files(directory)
    result = invoke_predict(EXAMPLE, TRACE, "--write-domains", directory, "--domains", 1, status=2)
    assert (result.stdout, read_files(directory)) == ("", before)
    assert str(path) in result.stderr
    with pytest.raises(foldcut.SetupError, match=path.name):
        foldcut.predict(iter([TRACE]), write_domains=directory)
    assert read_files(directory) == before


def test_unreadable_input_keeps_its_previous_files(tmp_path):
    path = shutil.copy(TRACE, tmp_path)
    invoke_predict(path, "--write-domains", tmp_path / "files")
    (tmp_path / TRACE.name).write_text("")
    invoke_predict(path, "--write-domains", tmp_path / "files", status=1)
    assert list(read_files(tmp_path / "files")) == ["1ubi_ca_A_01.pdb"]


def test_fasta_of_discontinuous_domain_masks_the_insertion():
    header, sequence = build_fasta(f">u\n{UBIQUITIN}\n", (0, 30), (40, 76))
    assert (header.split()[:2], sequence) == ([">u_01", "1-30_41-76"], UBIQUITIN[:30] + "X" * 10 + UBIQUITIN[40:])


def test_flank_stops_at_the_termini():
    header, sequence = build_fasta(TRACE, (3, 60), flank=5)
    assert sequence == UBIQUITIN[:65]
    assert "3 N-terminal and 5 C-terminal" in header
    (text,) = build_files(TRACE, build_domain((3, 60)), flank=5).values()
    assert [residue.seqid.num for residue in gemmi.read_pdb_string(text)[0][0]] == list(range(1, 66))


@pytest.mark.parametrize("has_seqres", [True, False])
def test_fasta_does_not_splice_out_an_unobserved_loop(tmp_path, has_seqres):
    lines = read_gzip_text(DATA / "1A8O.pdb.gz").splitlines(keepends=True)
    lines = [line for line in lines if not (line.startswith("ATOM") and 174 <= int(line[22:26]) <= 178)]
    (tmp_path / "a.pdb").write_text("".join(line for line in lines if has_seqres or not line.startswith("SEQRES")))
    expected = read_inputs(DATA / "1A8O.pdb.gz")[0].chain.sequence
    _, sequence = build_fasta(tmp_path / "a.pdb", (0, 65))
    assert sequence == (expected if has_seqres else expected[:23] + "X" * 5 + expected[28:])


def test_fasta_header_names_a_disulfide_bond_that_is_cut():
    crambin = DATA / "1ejg.pdb.gz"  # with the bonds 3-40, 4-32 and 16-26
    header, _ = build_fasta(crambin, (0, 36))
    assert (header.count("disulfide"), "C3-C40" in header) == (1, True)
    assert "disulfide" not in build_fasta(crambin, (0, 36), flank=4)[0]
    chain = read_inputs(crambin)[0].chain  # C-alphas only
    assert "C16-C26" in build_fasta(chain, (0, 20))[0]


def test_group_file_has_its_domains_and_the_linkers_between_them():
    domains = build_domain((2, 20), group=1), build_domain((25, 40), group=1), build_domain((45, 70), group=2)
    files = build_files(TRACE, *domains, by_group=True, domain_format="fasta")
    assert {name: text.splitlines()[1] for name, text in files.items()} == {
        "1ubi_ca_A_group01.fasta": UBIQUITIN[2:40],
        "1ubi_ca_A_group02.fasta": UBIQUITIN[45:70],
    }


def test_by_group_writes_one_file_for_two_packed_lobes(tmp_path):
    (result,) = foldcut.predict(EXAMPLE, chains="A", write_domains=tmp_path, by_group=True)
    assert [domain.group for domain in result.domains] == [1, 1]
    (path,) = tmp_path.iterdir()
    assert len(read_inputs(path)[0].chain) >= sum(map(len, result.domains))


@pytest.mark.parametrize("with_ligands", [True, False])
def test_with_ligands_keeps_the_cofactor(tmp_path, with_ligands):
    foldcut.predict(DATA / "3mht.pdb.gz", write_domains=tmp_path, with_ligands=with_ligands)
    structures = [gemmi.read_structure(str(path)) for path in tmp_path.iterdir()]
    names = [{site.residue.name for site in structure[0].all()} for structure in structures]
    assert (sum("SAH" in item for item in names) > 0, any("HOH" in item for item in names)) == (with_ligands, False)


def test_b_factor_follows_phenix():
    assert [round(convert_plddt_to_b_factor(plddt), 1) for plddt in (70, 90, 100)] == [59.2, 12.0, 5.4]


@pytest.mark.parametrize("scale", [1, 0.01])
def test_search_model_is_trimmed_and_is_not_read_as_plddt(tmp_path, scale):
    chain, _ = build_polyubiquitin(1)
    plddt = np.round(chain.plddt)
    plddt[[8, 9]] = 60
    path = tmp_path / "AF-P0CG48-F1-model_v4.pdb"
    path.write_text("TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION\n" + format_pdb(chain, plddt * scale))
    (result,) = foldcut.predict(path, write_domains=tmp_path / "files", domain_format="search-model")
    (model_path,) = (tmp_path / "files").iterdir()
    positions = [position for position in result.domains[0].residues if plddt[position] >= 70]
    assert {7, 8, 9, 10} & set(positions) == {7, 10}
    residues = gemmi.read_structure(str(model_path))[0][0]
    assert [residue.seqid.num - 1 for residue in residues] == positions
    expected = [convert_plddt_to_b_factor(plddt[position]) for position in positions]
    assert [residue[0].b_iso for residue in residues] == pytest.approx(expected, abs=0.01)
    (reread,) = foldcut.predict(model_path)
    assert (reread.chain.plddt, reread.n_domains) == (None, 1)
    assert len(reread.domains[0]) >= 0.95 * len(positions)


def test_search_model_of_an_experimental_structure_keeps_its_b_factors():
    domain = build_domain((0, 70))
    (text,) = build_files(DATA / "1A8O.cif.gz", domain, domain_format="search-model").values()
    (expected,) = build_files(DATA / "1A8O.pdb.gz", domain).values()
    b_factors = [[site.atom.b_iso for site in gemmi.read_pdb_string(item)[0].all()] for item in (text, expected)]
    assert b_factors[0] == b_factors[1]


def test_invalid_domain_file_options(tmp_path):
    (result,) = foldcut.predict("MKVLAEG" + UBIQUITIN, write_domains=tmp_path, domain_format="search-model")
    assert "needs a structure file" in str(result.error)
    assert "need write_domains" in invoke_predict(TRACE, "--flank", 5, status=2).stderr
    with pytest.raises(foldcut.SetupError, match="with_ligands"):
        foldcut.predict(TRACE, write_domains=tmp_path, domain_format="fasta", with_ligands=True)
