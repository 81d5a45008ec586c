"""The examples in the docs run as they are written."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.commands import invoke_predict, parse_tsv, require_programs, run_command
from support.paths import BIN, DATA, EXAMPLE, ROOT

PAGES_WITH_PYTHON = ("README.md", "docs/python.md", "docs/grpc.md", "docs/formats.md", "docs/names.md")


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_block(command, block, server, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    block = block.replace("localhost:50051", server.address)
    process = subprocess.run([*command, block], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.strip()


@pytest.mark.parametrize(
    "block",
    [block for page in PAGES_WITH_PYTHON for block in find_code_blocks(page, "python")],
    ids=lambda block: block[:20],
)
def test_python_examples(block, server, tmp_path):
    run_block([sys.executable, "-c"], block, server, tmp_path)


@require_programs("grpcurl")
@pytest.mark.parametrize(
    "block",
    [block for block in find_code_blocks("docs/grpc.md", "sh") if "foldcut-serve" not in block],
    ids=lambda block: block[:20],
)
def test_shell_examples(block, server, tmp_path):
    run_block(["bash", "-eo", "pipefail", "-c"], block, server, tmp_path)


def test_the_readme_shows_what_its_first_command_prints():
    arguments = find_code_blocks("README.md", "sh")[0].rpartition("/foldcut ")[2].split()
    header, *documented = (re.split(" {2,}", line) for line in find_code_blocks("README.md", "text")[0].splitlines())
    actual = parse_tsv(run_command(*arguments, cwd=ROOT).stdout)
    assert len(documented) == len(actual) > 1
    for cells, row in zip(documented, actual, strict=True):
        for column, cell in zip(header, cells, strict=True):
            assert (
                float(row[column]) == pytest.approx(float(cell), abs=0.002)
                if "confidence" in column
                else row[column] == cell
            )


@pytest.mark.parametrize(
    "block",
    [
        block
        for page in ("docs/usage.md", "docs/names.md", "docs/domain-files.md")
        for block in find_code_blocks(page, "sh")
        if "examples/" in block
    ],
    ids=lambda block: block[:20],
)
def test_command_line_examples(block, server, tmp_path):
    run_block(["bash", "-eo", "pipefail", "-c"], block, server, tmp_path)


def test_duckdb_queries(tmp_path, monkeypatch):
    import duckdb

    monkeypatch.chdir(tmp_path)
    inputs = EXAMPLE, shutil.copy(EXAMPLE, "copy.pdb.gz"), DATA / "1ubi_ca.pdb.gz", "missing.pdb"
    invoke_predict(*inputs, "--format", "jsonl", "-o", "human.jsonl", status=1)
    with duckdb.connect() as database:
        queries = find_code_blocks("docs/proteomes.md", "sql")
        _, commonest, shared, matches = [database.execute(query).fetchall() for query in queries]
    assert [(row[0], *row[2:]) for row in commonest] == [("3.40.50.2300", 8, 2), ("3.10.20.90", 1, 1)]
    assert shared == [("3.40.50.2300~3.40.50.2300", ["3hsy", "copy"])]
    assert [row[0] for row in matches] == ["1ubi_ca"]


def test_relative_links_resolve():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
