"""Files as other programs save them give what a clean file gives, or a message that names the cause."""

import bz2
import gzip
import lzma
import os
import re
import tracemalloc
from dataclasses import replace

import foldcomp
import gemmi
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

import foldcut
from foldcut.io import foldcomp_files

from support.commands import parse_tsv, run_command
from support.inputs import (
    UBIQUITIN,
    build_polyubiquitin,
    build_tar,
    build_zip,
    format_pdb,
    read_chain,
    read_gzip_text,
    read_inputs,
)
from support.paths import DATA
from support.synthetic_chains import GB1, load_single_domains

FIRST, SECOND = (replace(chain, name="") for chain in load_single_domains()[1:3])
SECOND = replace(SECOND, coordinates=SECOND.coordinates + 45)
METHYLASE = read_gzip_text(DATA / "3mht.pdb.gz")


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="file.pdb"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def format_atoms(chain, start=1, name="", b_factors=None):
    return format_pdb(replace(chain, name=name, numbers=start + np.arange(len(chain))), b_factors).removesuffix("END\n")


def read_sequences(path):
    return [result.chain.sequence if result.chain else str(result.error) for result in read_inputs(path)]


def set_segment_id(text, segment):
    return "".join(f"{line[:72]}{segment}\n" for line in text.splitlines())


class TestChains:
    LAST_OXYGEN = format_atoms(FIRST).splitlines(keepends=True)[-1].replace(" CA ", " OC2")

    @pytest.mark.parametrize(
        "text",
        [
            format_atoms(FIRST) + "TER\n" + format_atoms(SECOND, len(FIRST) + 1),
            set_segment_id(format_atoms(FIRST, name="P"), "PROA")
            + set_segment_id(format_atoms(SECOND, 501, "P"), "PROB"),
            "MODEL        1\n" + format_atoms(FIRST) + format_atoms(SECOND) + "TER\nENDMDL\n",
            format_atoms(FIRST) + LAST_OXYGEN + format_atoms(SECOND, len(FIRST) + 1),
            format_atoms(FIRST, name="A") + "END\n" + format_atoms(SECOND, name="B") + "END\n",
            "".join(f"MODEL        1\n{format_atoms(chain, name='A')}ENDMDL\nEND\n" for chain in (FIRST, SECOND)),
        ],
        ids=["amber", "charmm", "gromacs", "gromacs, numbered on", "two files", "two files of models"],
    )
    def test_two_molecules_give_two_results_and_domain_files(self, write_file, tmp_path, text):
        results = foldcut.predict(write_file(text), write_domains=tmp_path / "out")
        assert [result.chain.sequence for result in results] == [FIRST.sequence, SECOND.sequence]
        for result in results:
            written = tmp_path / "out" / f"{result.domain_id(1)}.pdb"
            assert read_sequences(written) == [result.domains[0].sequence_in(result.chain)]

    @pytest.mark.parametrize("frame", ["MODEL        1\n{}ENDMDL\n", "{}END\n", "MODEL        1\n{}"])
    def test_a_trajectory_gives_its_first_frame(self, write_file, frame):
        later = replace(FIRST, coordinates=FIRST.coordinates + 1)
        (result,) = read_inputs(
            write_file("".join(frame.format(format_atoms(chain)) for chain in (FIRST, later, later)))
        )
        assert np.allclose(result.chain.coordinates, FIRST.coordinates)

    @pytest.mark.parametrize(
        "names",
        [
            {"LYS ": "LYSH", "HIS ": "HISE", "CYS ": "CYS2", "ASP ": "ASPP"},
            {"LYS ": "LSN ", "ASP ": "AS4 ", "GLU ": "GL4 ", "HIS ": "HSD "},
            {"MET A   1": "NMETA   1", "TYR A 327": "CTYRA 327"},
        ],
    )
    def test_force_fields_names(self, write_file, names):
        text = "".join(line for line in METHYLASE.splitlines(True) if line.startswith("ATOM") and line[21] == "A")
        for standard, variant in names.items():
            assert standard in text
            text = text.replace(standard, variant)
        (result,) = read_inputs(write_file(text))
        assert (result.chain_name, result.chain.sequence) == ("A", read_chain(DATA / "3mht.pdb.gz").sequence)

    def test_a_chain_name_of_two_letters_is_no_fourth_letter(self, write_file):
        text = "".join(line[:20] + "HA" + line[22:] for line in format_atoms(FIRST).splitlines(True))
        assert [(result.chain_name, result.chain.sequence) for result in read_inputs(write_file(text))] == [
            ("HA", FIRST.sequence)
        ]

    def test_a_cap_and_a_second_conformer_with_no_letter_are_no_residues(self, write_file):
        lines = format_atoms(FIRST).splitlines(True)
        cap = replace(FIRST, coordinates=FIRST.coordinates + np.array([3.8, 0, 0]))
        cap = re.sub("CA  ...", "CA  NMA", format_atoms(cap, 2).splitlines(True)[-1])
        assert read_sequences(write_file("".join([*lines[:10], lines[9], *lines[10:], cap]))) == [FIRST.sequence]

    def test_zero_beside_a_wide_coordinate_and_scores_after_the_atoms(self, write_file):
        far = replace(FIRST, coordinates=FIRST.coordinates - FIRST.coordinates[0] - np.array([0, 200, 200]))
        assert read_sequences(write_file(format_atoms(far) + "TER\nmodel 1\nscore -3.2\n")) == [FIRST.sequence]

    def test_white_space_pqr_is_refused_by_name(self, write_file):
        text = "".join(
            f"{line[:6]} {line[6:38]} {line[38:46]} {line[46:54]} -0.1 1.8\n"
            for line in format_atoms(FIRST).splitlines()
        )
        assert "PQR" in read_sequences(write_file(text.replace("  CA ", " CA  "), "a.pqr"))[0]

    @pytest.mark.parametrize("column", ["label_alt_id", "type_symbol", "label_asym_id", "Cartn_y"])
    def test_mmcif_that_lacks_a_column(self, write_file, column):
        document = gemmi.cif.read(str(DATA / "1A8O.cif.gz"))
        document[0].find_mmcif_category("_atom_site.").loop.remove_column(f"_atom_site.{column}")
        (sequence,) = read_sequences(write_file(document.as_string(), "a.cif"))
        assert (
            "lacks the column Cartn_y" in sequence
            if column == "Cartn_y"
            else [sequence] == read_sequences(DATA / "1A8O.cif.gz")
        )

    @pytest.mark.parametrize("wrap", [lambda row: row.replace(" ", "\t"), lambda row: row.replace(" ? ", "\n? ", 1)])
    def test_mmcif_rows_in_other_layouts(self, write_file, wrap):
        lines = read_gzip_text(DATA / "1A8O.cif.gz").splitlines(True)
        text = "".join(wrap(line) if line.startswith(("ATOM", "HETATM")) else line for line in lines)
        assert read_sequences(write_file(text, "a.cif")) == read_sequences(DATA / "1A8O.cif.gz")


class TestBFactors:
    @pytest.mark.parametrize("title", ["ALPHAFOLD MONOMER V2.0 PREDICTION", "POISSON-BOLTZMANN INPUT"])
    def test_a_title_does_not_make_them_plddt(self, write_file, title):
        text = "".join(line for line in METHYLASE.splitlines(True) if line.startswith("ATOM"))
        assert read_inputs(write_file(f"TITLE     {title}\n{text}"))[0].chain.plddt is None

    def test_plddt_that_was_turned_into_b_factors(self, write_file):
        model, _ = build_polyubiquitin(2, linker=40)
        for values, reading in ((model.plddt, "plddt"), (110 - model.plddt, "ignored")):
            path = write_file("TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION\n" + format_pdb(model, values))
            assert f'"b_factors":"{reading}"' in run_command("predict", path, "--format", "jsonl", "--no-names").stdout


class TestSequences:
    PAIR = (UBIQUITIN, GB1)

    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("a.fasta", f">pair\n{UBIQUITIN}:{GB1}\n"),
            ("a.fa", f">pair, score=1.0\n{UBIQUITIN}/{GB1}\n"),
            ("a.a3m", f"#76,56\t1,2\n>101\t102\n{UBIQUITIN}{GB1}\n>101\n{UBIQUITIN}{'-' * 56}\n"),
            ("a.fasta", f">A|protein|empty\n{UBIQUITIN}\n>C|ccd\nSAH\n>B|protein\n{GB1}\n>D|smiles\nCC(=O)O\n"),
            ("a.sto", f"# STOCKHOLM 1.0\nu {UBIQUITIN}\ng {GB1}{'-' * 20}\n//\n"),
            ("a.aln", f"CLUSTAL W (1.83) multiple sequence alignment\n\n\nu   {UBIQUITIN}\ng   {GB1}{'-' * 20}\n"),
            ("a.phy", f" 2 76\nubiquitin {UBIQUITIN}\ng         {GB1}{'-' * 20}\n"),
            ("a.pir", f">P1;u\nhuman ubiquitin\n{UBIQUITIN}*\n>P1;g\nprotein G\n{GB1}*\n"),
        ],
        ids=["colabfold", "mpnn", "complex a3m", "boltz", "stockholm", "clustal", "phylip", "pir"],
    )
    def test_two_chains(self, write_file, name, text):
        assert read_sequences(write_file(text, name)) == list(self.PAIR)

    def test_complex_alignment_is_split_by_chain(self, write_file):
        path = write_file(f"#76,56\t1,1\n>101\t102\n{UBIQUITIN}{GB1}\n>x\n{'-' * 76}{GB1[:9]}aa{'W' * 47}\n", "a.a3m")
        alone = write_file(f">q\n{GB1}\n>x\n{GB1[:9]}aa{'W' * 47}\n", "b.a3m")
        in_complex, as_monomer = (read_inputs(a3m, method="distdom")[-1].chain.features for a3m in (path, alone))
        assert np.array_equal(in_complex.profile, as_monomer.profile)

    @pytest.mark.parametrize("separator", ["-", " ", ""])
    def test_three_letter_codes(self, write_file, separator):
        codes = (gemmi.expand_one_letter(letter, gemmi.ResidueKind.AA).title() for letter in GB1)
        assert read_sequences(write_file(separator.join(codes), "a.txt")) == [GB1]

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("Protein\n  2\n    1MET      N    1   1.250  -0.235   0.675\n", "GRO"),
            (f"id\tsequence\nu\t{UBIQUITIN}\n", "table"),
            (f"id,sequence\nu,{UBIQUITIN}\n", "table"),
            ("P69905\nP68871\n", "accessions"),
            ("Please find the protein attached\nand tell me what it is\n", "not a sequence"),
            ("WE RAN THE SAMPLE AGAIN\n", "not a sequence"),
            (f"my kinase\n{UBIQUITIN}\n", "not a sequence"),
            (f"MYC\n{UBIQUITIN}\n", "title"),
            (f"p53\n{UBIQUITIN.lower()}\n", "not a sequence"),
            (">a\nSequence unavailable\n", "not a sequence"),
        ],
        ids=lambda value: value[:12],
    )
    def test_other_text_is_refused(self, write_file, text, cause):
        (result,) = read_inputs(write_file(text, "a.txt"))
        assert cause in str(result.error)

    @pytest.mark.parametrize("name", ["ecoli-alphafold-models", "P69905", "predictedstructuresofmouse", "DATA/MODELS"])
    def test_a_mistyped_name_is_a_missing_file(self, name):
        assert "No such file" in str(foldcut.predict(name)[0].error)

    def test_the_command_line_takes_a_pasted_sequence_but_no_short_word(self):
        pasted, mistyped = parse_tsv(run_command("predict", UBIQUITIN, "DATASET").stdout)
        assert (pasted["length"], "No such file" in mistyped["error"]) == ("76", True)


class TestNothingIsDropped:
    A, B = format_atoms(FIRST).encode(), format_atoms(SECOND).encode()

    @pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
    def test_every_compression(self, tmp_path, suffix):
        for name, content in {
            "a.pdb": self.A,
            "b.fasta": f">g\n{GB1}".encode(),
            "c.tar": build_tar({"c.pdb": self.B}),
        }.items():
            with xopen(tmp_path / (name + suffix), "wb", threads=0) as file:
                file.write(content)
        assert read_sequences(tmp_path) == [FIRST.sequence, GB1, SECOND.sequence]
        assert [result.id for result in read_inputs(tmp_path)] == ["a", "g", "c"]

    @pytest.mark.parametrize(
        ("name", "content"),
        [
            ("a.zip", build_zip({"a.pdb": A, "inner.zip": build_zip({"b.pdb": B})})),
            (
                "a.tar.gz",
                gzip.compress(build_tar({"a.pdb": A, "inner.tar.bz2": bz2.compress(build_tar({"b.pdb": B}))})),
            ),
            ("a.tar", build_tar({"a.pdb": A}) + build_tar({"b.pdb": B})),
            ("a.tar.xz", lzma.compress(build_tar({"a.pdb": A})) + lzma.compress(build_tar({"b.pdb": B}))),
            ("a.tar", build_tar({"a.pdb": A, "1abcA01": B})),
            ("a.zip", build_zip({"m.pdb": A, "m.cif": B})),
        ],
        ids=["zip in zip", "tar in tar", "joined tars", "joined compressed tars", "no suffix", "different structures"],
    )
    def test_archives(self, write_file, name, content):
        assert read_sequences(write_file(content, name)) == [FIRST.sequence, SECOND.sequence]

    def test_a_damaged_header_in_a_tar_is_an_error(self, write_file):
        content = bytearray(build_tar({"a.pdb": self.A}) + build_tar({"b.pdb": self.B}))
        content[content.index(b"b.pdb")] = ord("x")
        first, damage = read_sequences(write_file(bytes(content), "a.tar"))
        assert (first, "corrupt" in damage) == (FIRST.sequence, True)

    def test_directory_scan_counts_skipped_files(self, write_file, tmp_path):
        for name in ("one/1abcA01", "two/AF-P1-F1-model_v4.pdb", "two/AF-P1-F1-model_v4.cif"):
            write_file(self.A, name)
        write_file("REMARK  words", "one/notes.log")
        (tmp_path / "one" / "there").symlink_to(tmp_path / "two")
        (tmp_path / "two" / "back").symlink_to(tmp_path / "one")
        (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
        os.mkfifo(tmp_path / "pipe.pdb")
        process = run_command("predict", tmp_path)
        assert [row["id"] for row in parse_tsv(process.stdout)] == ["1abcA01", "AF-P1-F1-model_v4"]
        assert re.fullmatch(r"foldcut: skipped 3 files .*gone \(a dead link\).*notes.log.*pipe.pdb.*\n", process.stderr)

    def test_truncated_foldcomp_entry(self, write_file):
        lines = [line for line in METHYLASE.splitlines(True) if line.startswith("ATOM") and line[21] == "A"]
        compressed = foldcomp.compress("m", "".join(lines))
        assert len(foldcut.predict(write_file(compressed, "whole.fcz"))[0].chain) == 327
        damaged = [
            write_file(compressed[:-40], "a.fcz"),
            write_file(gzip.compress(compressed[: len(compressed) // 2]), "b.fcz.gz"),
        ]
        assert ["truncated" in str(result.error) for result in foldcut.predict(damaged)] == [True, True]


class TestMemory:
    @staticmethod
    def measure_peak_bytes(function):
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def test_trajectory_is_streamed(self, write_file):
        frame = f"MODEL        1\n{format_atoms(FIRST)}ENDMDL\n"
        path = write_file(frame * 5000)
        assert self.measure_peak_bytes(lambda: read_inputs(path)) < path.stat().st_size / 5

    def test_zip_members_are_streamed(self, write_file):
        member = (format_atoms(FIRST) + "END\n").encode() + b"REMARK\n" * 1_500_000
        path = write_file(build_zip({f"{number}.pdb": member for number in range(30)}), "a.zip")
        assert self.measure_peak_bytes(
            lambda: all(result.domains for result in foldcut.predict_iter(path, jobs=1))
        ) < 9 * len(member)

    def test_foldcomp_subset_does_not_load_the_whole_lookup(self, write_file, monkeypatch):
        monkeypatch.setattr(foldcomp_files, "_INDEX_CHUNK_SIZE", 2)
        write_file("199999\t0\t1\n5\t1\t1\n3\t2\t1\n", "db.index")
        write_file("".join(f"{key}\tname{key}\t0\n" for key in range(200_000)), "db.lookup")
        ids, database = [], str(write_file("", "db"))
        assert (
            self.measure_peak_bytes(
                lambda: ids.extend(source.id for source in foldcomp_files.iter_database_sources(database))
            )
            < 2**20
        )
        assert ids == ["name199999", "name5", "name3"]


@given(st.lists(st.integers(-50, 300), min_size=2, max_size=40, unique=True), st.data())
def test_chopping_ranges_cover_exactly_the_segment(numbers, data):
    chain = foldcut.Chain("a", "A" * len(numbers), numbers=numbers)
    start = data.draw(st.integers(0, len(numbers) - 1))
    end = data.draw(st.integers(start + 1, len(numbers)))
    ranges = [
        re.fullmatch(r"(-?\d+)-(-?\d+)", part).groups() for part in chain.format_chopping(((start, end),)).split("_")
    ]
    covered = [number for first, last in ranges for number in sorted(numbers) if int(first) <= number <= int(last)]
    assert covered == numbers[start:end]
