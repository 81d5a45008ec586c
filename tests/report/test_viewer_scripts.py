"""Viewer commands. PyMOL's are run in PyMOL; ChimeraX's are compared as text, since Debian does not package it."""

import json
import shutil
import subprocess
import tarfile
from dataclasses import replace

from foldcut.report.palette import NO_DOMAIN_COLOUR, get_domain_colour
from foldcut.report.scripts import ViewerScript
from foldcut.report.viewers import CHIMERAX, PYMOL, build_viewer_commands

from support.commands import parse_tsv, require_programs, run_command
from support.inputs import format_pdb, read_chain, read_inputs
from support.paths import DATA, EXAMPLE
from support.result_factories import add_segmentation, build_methylase_result

_DUMP_SELECTIONS = """
import json
from pymol import cmd
selections = {}
for name in cmd.get_names("public"):
    atoms = []
    cmd.iterate(f"%{name} and name CA and polymer", "atoms.append((model, chain, resi, color))", space=locals())
    colours = {atom[3]: "#%02X%02X%02X" % tuple(round(255 * x) for x in cmd.get_color_tuple(atom[3])) for atom in atoms}
    selections[name] = [(*atom[:3], colours[atom[3]]) for atom in atoms]
print("SELECTIONS", json.dumps(selections))
"""


def run_pymol(directory, script):
    """Run `script` and return the C-alphas of each object and selection, as [object, chain, residue, colour]."""
    (directory / "run.pml").write_text(script)
    (directory / "dump.py").write_text(_DUMP_SELECTIONS)
    # Debian's launcher runs the first python3 on the PATH, which must not be a virtual environment's.
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(directory)}
    command = [shutil.which("pymol"), "-cq", "run.pml", "dump.py"]
    stdout = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=True).stdout
    assert "Error" not in stdout
    return json.loads(stdout.partition("SELECTIONS")[2].splitlines()[0])


def write_irregular_chain(path, name):
    """Write ubiquitin with negative numbers to `path`, and return a result with a boundary before an insertion."""
    numbers = [*range(-5, 31), 30, 30, *range(31, 69)]
    chain = read_chain(DATA / "1ubi_ca.pdb.gz")
    chain = replace(chain, name=name, numbers=numbers, insertion_codes="AB".rjust(38).ljust(76))
    path.write_text(format_pdb(chain))
    return add_segmentation(read_inputs(path)[0], [(0, 3), (5, 36)], [(36, 70)])


def assert_selections_match_domains(selections, result, names):
    for number, (name, domain) in enumerate(zip(names, result.domains, strict=True), 1):
        residues = [result.chain.residue_name(position).replace("(", "").rstrip(")") for position in domain.residues]
        assert sorted(atom[2] for atom in selections[name]) == sorted(residues)
        assert {atom[3] for atom in selections[name]} == {get_domain_colour(number)}


@require_programs("pymol")
class TestPyMol:
    def test_a_script_for_files_and_an_archive(self, tmp_path):
        with tarfile.open(tmp_path / "more.tar", "w") as archive:
            archive.add(DATA / "1A8O.cif.gz", "1A8O.cif.gz")
            archive.add(DATA / "1ubi_ca.pdb.gz", "3hsy.pdb.gz")
        inputs = [EXAMPLE, DATA / "3mht.pdb.gz", tmp_path / "more.tar"]
        assert run_command("report", *inputs, "-o", tmp_path / "domains.pml").returncode == 0
        selections = run_pymol(tmp_path, (tmp_path / "domains.pml").read_text())
        table = parse_tsv(run_command("predict", *inputs, "--format", "domains").stdout)
        assert len({row["source"] for row in table}) == 4
        for row in table:
            atoms = selections[row["domain_id"]]
            assert len({atom[2] for atom in atoms}) == int(row["length"])
            assert {(atom[1], atom[3]) for atom in atoms} == {
                (row["chain"], get_domain_colour(int(row["domain_id"][-2:])))
            }
            assert len({atom[0] for atom in atoms}) == 1

    def test_special_characters_and_irregular_numbering(self, tmp_path):
        files = {"all.pdb": "A", "unnamed.pdb": "", 'a";\nsystem touch run;.pdb': "A", "semicolon.pdb": ";"}
        results = [write_irregular_chain(tmp_path / name, chain) for name, chain in files.items()]
        script = ViewerScript(PYMOL, tmp_path / "domains.pml")
        for result in results:
            script.add([result])
        selections = run_pymol(tmp_path, script.render())
        for result in results:
            assert_selections_match_domains(
                selections, result, [PYMOL.format_selection_name(result.domain_id(number)) for number in (1, 2)]
            )
        assert not (tmp_path / "run").exists()

    def test_page_commands_colour_only_their_chain(self, tmp_path):
        result = write_irregular_chain(tmp_path / "mine.pdb", "")
        other_chain = format_pdb(replace(result.chain, name="B"))
        (tmp_path / "mine.pdb").write_text(format_pdb(result.chain).replace("END\n", "TER\n") + other_chain)
        shutil.copy(tmp_path / "mine.pdb", tmp_path / "other.pdb")
        commands = build_viewer_commands(result)["PyMOL"]
        selections = run_pymol(tmp_path, f"load mine.pdb\nload other.pdb\ncolor 0xFF0000, all\n{commands}\n")
        assert_selections_match_domains(selections, result, ["mine_01", "mine_02"])
        assert {atom[3] for atom in selections["mine"] if not atom[1]} == {
            NO_DOMAIN_COLOUR,
            get_domain_colour(1),
            get_domain_colour(2),
        }
        assert {atom[3] for atom in selections["mine"] + selections["other"] if atom[:2] != ["mine", ""]} == {"#FF0000"}


def test_a_script_for_chimerax(tmp_path):
    script = ViewerScript(CHIMERAX, tmp_path / "domains.cxc")
    script.add([build_methylase_result()])
    protein = '##name="3mht" & protein & /A'
    assert script.render().splitlines()[2:] == [
        f'open "{DATA / "3mht.pdb.gz"}" format pdb name "3mht"',
        f"color {protein} {NO_DOMAIN_COLOUR}",
        f"name frozen d3mht_A_01 {protein} & :1-186,285-327",
        f"color d3mht_A_01 {get_domain_colour(1)}",
        f"name frozen d3mht_A_02 {protein} & :187-284",
        f"color d3mht_A_02 {get_domain_colour(2)}",
    ]


def test_unsafe_chain_name_gets_no_commands():
    assert build_viewer_commands(replace(build_methylase_result(), chain_name="A; system rm")) == {}


def test_a_sequence_has_no_script(tmp_path):
    process = run_command("report", "-", "-o", "domains.cxc", stdin=">tag\nHHHHHH\n", cwd=tmp_path)
    assert (process.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "ChimeraX needs a structure" in process.stderr
