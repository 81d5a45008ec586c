"""--resume gives the table of an uninterrupted run, or refuses and changes nothing."""

import gzip
import os
import re
import shutil
import signal
import subprocess
from unittest import mock

import pytest

from foldcut import Chain
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY
from foldcut.run import tasks

from support.commands import invoke_predict, parse_tsv, read_files, wait_until
from support.inputs import UBIQUITIN, build_polyubiquitin, build_tar, format_pdb
from support.paths import BIN, DATA, EXAMPLE, GENERATED_DATA
from support.synthetic_chains import GB1

TRACE = DATA / "1ubi_ca.pdb.gz"


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for name, path in {"a": TRACE, "b": EXAMPLE, "c": DATA / "3mht.pdb.gz"}.items():
        shutil.copy(path, tmp_path / "in" / f"{name}.pdb.gz")
    return tmp_path


@pytest.fixture
def computed(monkeypatch):
    """The ids of the sources that are computed, in runs small enough to stay in this process."""
    ids, original = [], tasks.preprocess_source
    monkeypatch.setattr(tasks, "preprocess_source", lambda source, job: ids.append(source.id) or original(source, job))
    return ids


def assert_refused(directory, *arguments):
    """Assert that resuming with `arguments` fails and changes no table or index, and return its standard error."""
    before = read_files(directory, "*out*")
    result = invoke_predict(*arguments, "--resume", status=2)
    assert read_files(directory, "*out*") == before
    return result.stderr


def make_unfinished(directory, size=None):
    """Turn the finished table into a killed run's partial table of `size` bytes."""
    (directory / "out.partial").write_bytes((directory / "out").read_bytes()[:size])
    (directory / "out").unlink()
    (directory / ".out.index").rename(directory / ".out.partial.index")


@pytest.mark.parametrize("format", ["tsv", "jsonl", "domains", "gff3", "ted"])
def test_resume_from_any_truncation(directory, format):
    arguments = ["in", "missing.pdb", "in/a.pdb.gz", "in/a.pdb.gz", "--format", format, "--no-names"]
    expected = invoke_predict(*arguments, status=1).stdout
    invoke_predict(*arguments, "-o", "out", "--resume", status=1)
    for size in range(0, len(expected), len(expected) // 5):
        make_unfinished(directory, size)
        invoke_predict(*arguments, "-o", "out", "--resume", status=1)
        assert (directory / "out").read_text() == expected
    assert sorted(path.name for path in directory.iterdir()) == [".out.index", "in", "out"]


@pytest.mark.parametrize("name", ["out", "out.gz"])
def test_only_what_is_new_or_has_changed_is_computed(directory, computed, name):
    invoke_predict("in", "-o", name, "--resume")
    shutil.copy(DATA / "1A8O.pdb.gz", directory / "in" / "b.pdb.gz")
    shutil.copy(TRACE, directory / "in" / "d.pdb.gz")
    computed.clear()
    invoke_predict("in", "-o", name, "--resume")
    assert computed == ["b", "d"]
    assert subprocess.run(["zcat", "-f", name], capture_output=True, text=True).stdout == invoke_predict("in").stdout


def test_a_record_that_is_added_to_a_fasta_file(directory, computed):
    records = [f">u\n{UBIQUITIN}\n", f">g\n{GB1}\n", f">h\n{GB1[5:]}\n"]
    (directory / "s.fasta").write_text("".join(records[:2]))
    invoke_predict("s.fasta", "-o", "out")
    for order, expected_ids in (([0, 1, 2], ["h"]), ([2, 1, 0], ["h", "u"])):
        (directory / "s.fasta").write_text("".join(records[index] for index in order))
        computed.clear()
        invoke_predict("s.fasta", "-o", "out", "--resume")
        assert computed == expected_ids
        assert (directory / "out").read_text() == invoke_predict("s.fasta").stdout


@pytest.mark.parametrize("is_finished", [True, False])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (["in", "--method", "hybrid"], "this run uses hybrid"),
        (["in", "--chain", "A"], "another --chain"),
        (["in", "--plddt", "yes"], "another --plddt"),
        (["in", "--domains", 2], "another --domains"),
        (["in", "--write-domains", "files"], "another --write-domains"),
        (["in", "--format", "ted"], "another --format"),
        (["inn"], "where the inputs have inn"),
        (["in/a.pdb.gz"], "where the inputs have ended"),
    ],
)
def test_another_runs_table_is_refused_and_kept(directory, change, cause, is_finished):
    invoke_predict("in", "-o", "out", "--resume")
    if not is_finished:
        make_unfinished(directory)
    assert cause in assert_refused(directory, *change, "-o", "out")


def test_table_from_another_reference_library_is_refused(directory, server):
    arguments = ["in/a.pdb.gz", "-o", "out", "--format", "domains"]
    invoke_predict(*arguments)
    invoke_predict(*arguments, "--resume", "--server", server.address)
    with mock.patch("foldcut.annotate.superfamily.classifier.get_library_id", return_value="custom-0"):
        assert "another reference library" in assert_refused(directory, *arguments)


def test_changed_profiles_are_refused(directory):
    (directory / "profiles").mkdir()
    arguments = [
        GENERATED_DATA / "peptide.fasta",
        "--method",
        "distdom",
        "--profiles",
        "profiles",
        "-o",
        "out",
        "--resume",
    ]
    invoke_predict(*arguments)
    shutil.copy(GENERATED_DATA / "peptide.npz", directory / "profiles")
    assert "another --profiles" in invoke_predict(*arguments, status=2).stderr


@pytest.mark.parametrize("format", ["tsv", "domains", "jsonl", "gff3", "ted"])
@pytest.mark.parametrize("inputs", [["in/c.pdb.gz"], ["mistyped"], ["in/a.pdb.gz", "mistyped"]])
def test_table_of_other_inputs_is_refused_in_every_format(directory, format, inputs):
    options = ["-o", "out", "--format", format, "--no-names"]
    invoke_predict("in/a.pdb.gz", "in/b.pdb.gz", *options)
    assert "where the inputs have" in assert_refused(directory, *inputs, *options)


def test_table_of_a_partly_failed_input_is_refused_for_other_inputs(directory):
    options = ["-o", "out", "--chain", "A,Z"]
    invoke_predict("in/a.pdb.gz", *options, status=1)
    assert "where the inputs have" in assert_refused(directory, "in/b.pdb.gz", *options)


@pytest.mark.parametrize("format", ["domains", "gff3"])
@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda text: b"".join(sorted(text.splitlines(keepends=True), reverse=True)), id="sorted"),
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(lambda text: text + b"# checked\n", id="appended"),
        pytest.param(lambda text: text[:-10], id="truncated"),
        pytest.param(lambda text: gzip.compress(text)[:-20], id="corrupt gzip"),
    ],
)
def test_edited_table_is_refused(directory, format, edit):
    arguments = ["in/b.pdb.gz", "-o", "out", "--format", format, "--no-names"]
    invoke_predict(*arguments)
    (directory / "out").write_bytes(edit((directory / "out").read_bytes()))
    assert re.search("was changed after|cannot be read", assert_refused(directory, *arguments))


@pytest.mark.parametrize("name", ["out", "out.partial"])
def test_table_without_an_index_is_refused(directory, name):
    (directory / name).write_text(invoke_predict("in/a.pdb.gz").stdout)
    assert "no index" in assert_refused(directory, "in/a.pdb.gz", "-o", "out")


def test_finished_table_of_another_job_is_kept_when_a_partial_table_matches(directory):
    invoke_predict("in/a.pdb.gz", "-o", "out")
    make_unfinished(directory)
    invoke_predict("in/b.pdb.gz", "-o", "other")
    (directory / "other").rename(directory / "out")
    (directory / ".other.index").rename(directory / ".out.index")
    assert "where the inputs have" in assert_refused(directory, "in/a.pdb.gz", "-o", "out")


def test_missing_and_replaced_domain_files_are_restored(directory, computed):
    arguments = ["in", "-o", "out", "--write-domains", "files", "--resume"]
    invoke_predict(*arguments)
    expected = read_files(directory / "files")
    for damage, expected_ids in [
        (lambda: None, []),
        ((directory / "files" / "b_B_02.pdb").unlink, ["b"]),
        (lambda: invoke_predict("in/c.pdb.gz", "--write-domains", "files", "--domains", 1), ["c"]),
        (lambda: shutil.rmtree(directory / "files"), ["a", "b", "c"]),
    ]:
        damage()
        computed.clear()
        invoke_predict(*arguments)
        assert (computed, read_files(directory / "files")) == (expected_ids, expected)


def test_more_inputs_may_follow_joined_fragments(directory, computed):
    chain, _ = build_polyubiquitin(4)
    (directory / "long").mkdir()
    for number, start in ((1, 0), (2, 200)):
        fragment = Chain("", chain.sequence[start:], "A", chain.coordinates[start:])
        (directory / "long" / f"AF-P0CG48-F{number}-model_v4.pdb").write_text(format_pdb(fragment))
    with mock.patch("foldcut.fragments.grouping.FRAGMENT_LENGTH", len(chain)):
        invoke_predict("long", "--join-fragments", "-o", "out")
        computed.clear()
        invoke_predict("long", "in/a.pdb.gz", "--join-fragments", "-o", "out", "--resume")
        assert computed == ["a"]
        assert [row["id"] for row in parse_tsv((directory / "out").read_text())] == ["a", "AF-P0CG48-model_v4"]
        assert "inputs have ended" in assert_refused(directory, "in/a.pdb.gz", "--join-fragments", "-o", "out")


def test_terminated_run_removes_its_temporary_files(directory):
    (directory / "tmp").mkdir()
    fragment = {"AF-P0CG48-F2-model_v4.pdb.gz": TRACE.read_bytes()}
    (directory / "long.tar.gz").write_bytes(build_tar(fragment, "w:gz"))
    command = [BIN / "foldcut", "predict", "long.tar.gz", *["in"] * 100, "-", "--join-fragments", "-j1", "-o", "out"]
    command += ["--model-dir", SHIPPED_MODEL_DIRECTORY]
    environment = os.environ | {"TMPDIR": str(directory / "tmp")}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        wait_until(lambda: list((directory / "tmp").glob("foldcut-*/models")))
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert list((directory / "tmp").iterdir()) == []


def test_run_with_unreadable_inputs_keeps_the_previous_table(directory, computed):
    invoke_predict("in", "-o", "out", "--resume")
    expected = (directory / "out").read_text()
    (directory / "in").rename(directory / "away")
    invoke_predict("in", "-o", "out", status=1)
    (directory / "away").rename(directory / "in")
    computed.clear()
    invoke_predict("in", "-o", "out", "--resume")
    assert ((directory / "out").read_text(), computed) == (expected, [])


def test_failed_input_is_retried(directory, computed):
    (directory / "in" / "b.pdb.gz").write_bytes(b"")
    invoke_predict("in", "-o", "out", "--resume", status=1)
    shutil.copy(EXAMPLE, directory / "in" / "b.pdb.gz")
    computed.clear()
    invoke_predict("in", "-o", "out", "--resume")
    assert computed == ["b"]
    assert (directory / "out").read_text() == invoke_predict("in").stdout


def test_backed_up_rows_are_reused(directory, computed):
    invoke_predict("in", "-o", "out", "--resume")
    make_unfinished(directory)
    assert "--resume uses them" in invoke_predict("mistyped", "-o", "out", status=1).stderr
    computed.clear()
    invoke_predict("in", "-o", "out", "--resume")
    assert (computed, len(parse_tsv((directory / "out").read_text()))) == ([], 4)


@pytest.mark.parametrize("inputs", [["in"], ["list.txt"], ["in/b.pdb.gz", "in/c.pdb.gz"]])
@pytest.mark.parametrize("output", ["in/a.pdb.gz", "in/1abcA01"])
def test_the_table_never_replaces_a_structure(directory, inputs, output):
    shutil.copy(TRACE, directory / output)
    (directory / "list.txt").write_text(output)
    invoke_predict(*inputs, "-o", output, status=2)
    assert (directory / output).read_bytes() == TRACE.read_bytes()
