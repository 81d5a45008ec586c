"""Files as structure predictors and databases write them."""

import gzip
import io
from dataclasses import replace

import foldcomp
import gemmi
import numpy as np
import pytest
from biotite.structure.io import pdbx

from foldcut.io import deduplication
from foldcut.io.discovery import discover_sources
from foldcut.io.reader import read_source
from foldcut.io.structure import StructureFile
from foldcut_training.data.builder import iter_chains

from support.inputs import (
    UBIQUITIN,
    build_polyubiquitin,
    build_tar,
    build_zip,
    format_pdb,
    read_chain,
    read_gzip_text,
    read_inputs,
    write_files,
)
from support.paths import DATA

CHAIN = read_chain(DATA / "1ubi_ca.pdb.gz")
PDB = format_pdb(CHAIN)
METHYLASE = read_gzip_text(DATA / "3mht.pdb.gz")


def format_mmcif(chains, header="", b_factors=None):
    """Return mmCIF with a chain for each (name, entity id) in `chains`."""
    columns = "group_PDB label_atom_id label_comp_id label_asym_id label_entity_id label_seq_id Cartn_x Cartn_y Cartn_z"
    text = f"data_x\n{header}\nloop_\n" + "".join(
        f"_atom_site.{name}\n" for name in [*columns.split(), "B_iso_or_equiv"]
    )
    for offset, (name, entity_id) in enumerate(chains):
        for index, (x, y, z) in enumerate(CHAIN.coordinates + 40 * offset):
            residue = gemmi.expand_one_letter(CHAIN.sequence[index], gemmi.ResidueKind.AA)
            b_factor = 0 if b_factors is None else b_factors[index]
            text += f"ATOM CA {residue} {name} {entity_id} {index + 1} {x:.3f} {y:.3f} {z:.3f} {b_factor:.2f}\n"
    return text


def format_loop(category, columns, *rows):
    return "loop_\n" + "".join(f"_{category}.{name}\n" for name in columns.split()) + "\n".join(rows) + "\n"


def to_binary_cif(text):
    binary_file, buffer = pdbx.BinaryCIFFile(), io.BytesIO()
    binary_file["x"] = block = pdbx.BinaryCIFBlock()
    for name, category in pdbx.CIFFile.deserialize(text).block.items():
        block[name] = pdbx.BinaryCIFCategory({key: column.as_array() for key, column in category.items()})
    pdbx.compress(binary_file).write(buffer)
    return buffer.getvalue()


def read_unique_ids(inputs):
    sources = deduplication.assign_aliases(discover_sources(inputs))
    return [result.unique_id for source in sources for result in read_source(source)]


class TestBColumn:
    chain, _ = build_polyubiquitin(2, linker=40)
    low_plddt = np.random.default_rng(0).uniform(20, 45, len(chain))

    def has_plddt(self, directory, name, values, header="", *, with_nitrogens=False, start=1):
        text = format_pdb(replace(self.chain, numbers=start + np.arange(len(self.chain))), values)
        if with_nitrogens:
            text = "".join(line.replace(" CA ", " N  ") + line for line in text.splitlines(True)[:-1])
        return read_inputs(write_files(directory, {name: header + text}) / name)[0].chain.plddt is not None

    @pytest.mark.parametrize(
        "header", ["TITLE     SWISS-MODEL SERVER\n", "EXPDTA    THEORETICAL MODEL, MODELLER 10.4\n", ""]
    )
    def test_homology_models_score_is_not_plddt(self, tmp_path, header):
        assert not self.has_plddt(tmp_path, "a.pdb", self.chain.plddt / 110, header, with_nitrogens=not header)

    def test_qmean_metric_is_not_plddt_despite_its_type(self, tmp_path):
        for name, expected in (("QMEANDisCo", False), ("pLDDT", True)):
            header = format_loop("ma_qa_metric", "id name type", f"1 {name} 'pLDDT all-atom in [0,1]'")
            text = format_mmcif([("A", 1)], header, np.linspace(0.8, 0.9, 76) ** 0.2)
            assert (read_chain(write_files(tmp_path, {"a.cif": text})).plddt is not None) == expected

    @pytest.mark.parametrize(
        "name", ["j_unrelaxed_rank_001_alphafold2_ptm_model_3_seed_000.pdb", "ranked_0.pdb", "pred.model_idx_0.pdb"]
    )
    def test_predictors_file_name_marks_low_plddt(self, tmp_path, name):
        assert self.has_plddt(tmp_path, name, self.low_plddt)
        assert not self.has_plddt(tmp_path, name, 100 - self.chain.plddt)

    def test_score_file_marks_low_plddt(self, tmp_path):
        assert not self.has_plddt(tmp_path, "a.pdb", self.low_plddt)
        assert self.has_plddt(write_files(tmp_path, {"a_scores.json": "{}"}), "a.pdb", self.low_plddt)

    def test_one_value_per_residue_marks_low_plddt_in_a_complete_chain(self, tmp_path):
        assert self.has_plddt(tmp_path, "a.pdb", self.low_plddt, with_nitrogens=True)
        assert not self.has_plddt(tmp_path, "a.pdb", self.low_plddt, with_nitrogens=True, start=12)

    def test_group_b_factors_are_not_plddt(self, tmp_path):
        assert not self.has_plddt(tmp_path, "a.pdb", 110 - self.chain.plddt, with_nitrogens=True)

    def test_search_model_remark_overrides_the_name(self, tmp_path):
        remark = "REMARK 999 B-FACTORS ARE ESTIMATED FROM PLDDT FOR MOLECULAR REPLACEMENT\n"
        assert not self.has_plddt(tmp_path, "ranked_0.pdb", self.low_plddt, remark)


class TestAccessions:
    REFERENCES = format_loop("struct_ref", "id db_name entity_id pdbx_db_accession", "1 UNP 1 P00001", "2 UNP 2 P00002")
    TARGETS = format_loop(
        "ma_target_ref_db_details", "target_entity_id db_name db_accession", "1 UNP P00001", "2 UNP P00002"
    )
    ALIGNMENTS = format_loop(
        "struct_ref_seq",
        "align_id ref_id pdbx_strand_id seq_align_beg seq_align_end db_align_beg db_align_end",
        "1 1 A 1 76 1 76",
        "2 2 B 1 76 1 76",
    )

    @pytest.mark.parametrize("header", [REFERENCES, TARGETS, REFERENCES + ALIGNMENTS], ids=["ref", "target", "ref_seq"])
    def test_complex_and_assembly_copies(self, tmp_path, header):
        text = format_mmcif([("A", 1), ("B", 2), ("A-2", 1), ("C", 3)], header)
        results = read_inputs(write_files(tmp_path, {"a.cif": text}))
        assert [result.chain.accession for result in results] == ["P00001", "P00002", "P00001", ""]

    def test_ncbi_header(self):
        assert read_chain(f">gi|1234|sp|P00006.1|TEST_HUMAN\n{UBIQUITIN}\n").accession == "P00006"


class TestDuplicateFormats:
    STEM = "AF-0000000900000021-model_v1"
    MMCIF = format_mmcif([("A", 1)])

    @pytest.mark.parametrize("in_archive", [False, True])
    @pytest.mark.parametrize(
        ("pdb", "expected"),
        [
            (PDB, [".pdb"]),
            ("".join(PDB.splitlines(True)[20:]), [".cif", ".pdb"]),
            (format_pdb(replace(CHAIN, coordinates=CHAIN.coordinates + 1)), [".cif", ".pdb"]),
        ],
        ids=["same", "trimmed", "moved"],
    )
    def test_files_are_one_entry_only_if_they_agree(self, tmp_path, pdb, expected, in_archive):
        files = {f"{self.STEM}.cif": self.MMCIF.encode(), f"{self.STEM}.pdb": pdb.encode()}
        sources = discover_sources(write_files(tmp_path, {"a.zip": build_zip(files)} if in_archive else files))
        assert [source.name[-4:] for source in sources] == expected

    @pytest.mark.parametrize(("residue_count", "expected"), [(3, [".pdb.gz"]), (2, [".cif.gz", ".pdb.gz"])])
    def test_proteome_tar_skips_the_comparison_only_for_a_complete_pdb_file(self, tmp_path, residue_count, expected):
        atoms = [PDB.splitlines()[0]] * (4 * residue_count + 1)
        lines = ["TITLE", "SEQRES   1 A    3  GLY GLY GLY", *atoms, "TER", "ENDMDL", "END"]
        pdb = "".join(f"{line:80}\n" for line in lines)
        files = {
            f"{self.STEM}.{suffix}.gz": gzip.compress(text.encode())
            for suffix, text in (("cif", self.MMCIF), ("pdb", pdb))
        }
        sources = discover_sources(write_files(tmp_path, {"a.tar": build_tar(files)}))
        assert [source.name[-7:] for source in sources] == expected

    def test_binary_cif_is_a_format_of_the_same_entry(self, tmp_path):
        write_files(tmp_path, {f"{self.STEM}.bcif": to_binary_cif(self.MMCIF), f"{self.STEM}.cif": self.MMCIF})
        assert [source.name[-4:] for source in discover_sources(tmp_path)] == [".cif"]


class TestIds:
    @pytest.mark.parametrize("in_archive", [False, True])
    def test_alphafold3_id_has_the_job_and_the_sample(self, tmp_path, in_archive):
        names = [f"{job}/seed-1_sample-{sample}/model" for job in ("alpha", "beta") for sample in (0, 1)]
        files = {f"{name}.pdb": PDB.encode() for name in names}
        results = read_inputs(write_files(tmp_path, {"a.tar": build_tar(files)} if in_archive else files))
        assert [result.id for result in results] == [name.replace("/", "_") for name in names]

    def test_alias_takes_as_many_directories_as_it_needs(self, tmp_path):
        write_files(tmp_path, {f"{job}/out/m.pdb": PDB for job in "abc"})
        assert read_unique_ids(tmp_path) == ["m_A", "out_m_A", "c_out_m_A"]

    @pytest.mark.parametrize("keys_in_memory", [0, 100])
    @pytest.mark.parametrize(
        ("names", "expected"),
        [
            (("a.pdb", "a_A.fasta"), ["a_A", "a_A~2"]),
            (("a_A.fasta", "a.pdb"), ["a_A", "a~2_A"]),
            (("a.zip", "a_A.fasta"), ["a_A", "a_A~2"]),
            (("pair.fasta", "a_A.fasta"), ["a_A", "a_B", "a_A~2"]),
            (("a.pdb", "a_A.pdb"), ["a_A", "a_A_A"]),
            (("a.pdb", "a_v2.fasta"), ["a_A", "a_v2"]),
            (("a_v2.fasta",) * 3, ["a_v2", "a_v2~2", "a_v2~3"]),
        ],
    )
    def test_ids_are_unique_and_change_only_on_conflict(self, tmp_path, monkeypatch, keys_in_memory, names, expected):
        monkeypatch.setattr(deduplication, "_MAX_KEYS_IN_MEMORY", keys_in_memory)
        files = {"a.pdb": PDB, "a_A.pdb": PDB, "a.zip": build_zip({"a.pdb": PDB}), "pair.fasta": ">a\nMKV:MKL\n"}
        monkeypatch.chdir(write_files(tmp_path, files | {f"{id}.fasta": f">{id}\nMKV\n" for id in ("a_A", "a_v2")}))
        assert read_unique_ids(names) == expected

    @pytest.mark.parametrize("id", ["pdb_00009zza", "pdb9zza", "9ZZA"])
    def test_short_and_extended_pdb_ids_are_label_keys(self, tmp_path, id):
        ((_, _, keys),) = iter_chains(write_files(tmp_path, {f"{id}.pdb": PDB}))
        assert {"9zzaA", "pdb_00009zzaA"} <= set(keys)


def test_only_real_ligand_and_nucleic_acid_records_are_skipped_and_counted(caplog):
    text = f">b0611|rna|ribonuclease\n{UBIQUITIN}\n>B|rna\nACGU\n"
    text += ">C|ccd\nEDO\n>D|smiles\nClCCCCBr\n>glycan|name=g\nNAG(4-1 NAG)\n"
    assert [result.id for result in read_inputs(text)] == ["b0611|rna|ribonuclease"]
    assert "skipped 4 records" in caplog.text


def test_a3m_with_cr_line_endings(tmp_path):
    write_files(tmp_path, {"a.a3m": f"#70,6\t1,1\r>q\r{UBIQUITIN}\r>hit\r{UBIQUITIN}\r"})
    assert [result.chain.sequence for result in read_inputs(tmp_path / "a.a3m")] == [UBIQUITIN[:70], UBIQUITIN[70:]]


def test_binary_cif_gives_the_same_chain_as_mmcif(tmp_path):
    expected, content = read_chain(DATA / "1A8O.cif.gz"), to_binary_cif(read_gzip_text(DATA / "1A8O.cif.gz"))
    files = {"a.bcif": content, "b.bcif.gz": gzip.compress(content), "c": content, "d.bcif": content[:-500]}
    *results, truncated = read_inputs(write_files(tmp_path, files))
    for result, id in zip(results, "abc", strict=True):
        assert (result.id, result.chain.sequence, result.chain.accession) == (id, expected.sequence, "P12497")
        assert np.allclose(result.chain.coordinates, expected.coordinates, atol=1e-3)
        assert np.array_equal(result.chain.numbers, expected.numbers)
    assert "not valid BinaryCIF" in str(truncated.error)


def test_propeptide_numbering_gives_one_break(tmp_path):
    chain = replace(CHAIN, numbers=[1, 2, 3, 4, *range(2, 74)], insertion_codes="XXXX".ljust(76))
    parsed = read_chain(write_files(tmp_path, {"a.pdb": format_pdb(chain)}))
    assert parsed.format_chopping(((0, 76),)) == "1(X)-4(X)_2-73"


def test_encrypted_zip_is_named(tmp_path):
    content = bytearray(build_zip({"a.pdb": PDB}))
    content[content.index(b"PK\1\2") + 8] |= 1
    (result,) = read_inputs(write_files(tmp_path, {"a.zip": bytes(content)}))
    assert str(result.error).endswith("a.pdb: the zip archive is encrypted; extract it with its password first")


@pytest.mark.parametrize("entry_count", [2, 500])
def test_foldcomp_database_without_its_index_is_named(tmp_path, entry_count):
    atoms = "".join(line for line in METHYLASE.splitlines(True) if line.startswith("ATOM") and line[21] == "A")
    (result,) = read_inputs(write_files(tmp_path, {"db": (foldcomp.compress("m", atoms) + b"\0") * entry_count}))
    assert "Foldcomp database, which can be read only beside its .index" in str(result.error)


def test_only_the_residues_that_bind_a_ligand_keep_it():
    file = StructureFile(next(discover_sources(DATA / "3mht.pdb.gz")))
    for positions, expected in ((np.arange(120), ["SAH"]), (np.arange(200, 270), [])):
        structure = file.extract_residues(0, positions, with_ligands=True)
        assert [residue.name for chain in structure[0] for residue in chain][len(positions) :] == expected


@pytest.mark.parametrize("name", ["1A8O.pdb.gz", "1A8O.cif.gz"])
def test_full_sequence_includes_unobserved_residues(tmp_path, name):
    structure = gemmi.read_structure(str(DATA / name))
    del structure[0][0][20:26]
    text = structure.make_pdb_string() if ".pdb" in name else structure.make_mmcif_document().as_string()
    (source,) = discover_sources(write_files(tmp_path, {name.removesuffix(".gz"): text}))
    sequence, positions = StructureFile(source).read_full_sequence(0)
    assert sequence == read_chain(DATA / name).sequence
    assert positions.tolist() == [*range(20), *range(26, 70)]
