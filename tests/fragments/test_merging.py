"""Merging AlphaFold DB's fragments of a long protein."""

import gzip
import random
import shutil
import tarfile

import numpy as np
import pytest

import foldcut
from foldcut.core.source import Source
from foldcut.evaluation.metrics import score_chain
from foldcut.fragments.grouping import read_fragments
from foldcut.fragments.merging import merge_fragments
from foldcut.io.sources import BytesSource, FragmentsSource

from support.commands import parse_tsv, run_command
from support.grpc_calls import predict_over_grpc
from support.inputs import build_polyubiquitin, format_pdb, read_chain
from support.paths import DATA


class TestFragments:
    chain, labels = build_polyubiquitin(36, linker=12)

    @pytest.fixture(scope="class")
    @classmethod
    def files(cls):
        """As AlphaFold DB has them: each numbered from 1, in its own frame."""
        files = {}
        for number, start in enumerate(range(0, len(cls.chain) - 1200, 200), 1):
            span = slice(start, start + 1400)
            coordinates = np.roll(cls.chain.coordinates[span] - cls.chain.coordinates[span].mean(0), number, axis=1)
            fragment = foldcut.Chain("", cls.chain.sequence[span], "A", coordinates)
            ranges = f"   1  {len(fragment):4}  UNP    Q8WZ42   TITIN_HUMAN  {start + 1:5}  {start + len(fragment):5}"
            text = f"TITLE     ALPHAFOLD\nDBREF  XXXX A {ranges}\n{format_pdb(fragment, cls.chain.plddt[span])}"
            files[f"AF-Q8WZ42-F{number}-model_v4.pdb.gz"] = gzip.compress(text.encode())
        return files

    @pytest.fixture
    def directory(self, tmp_path, files):
        (tmp_path / "in").mkdir()
        for name, content in files.items():
            (tmp_path / "in" / name).write_bytes(content)
        return tmp_path / "in"

    def test_a_tar_in_any_order_gives_one_row_in_uniprots_numbers(self, directory, tmp_path, server):
        paths = [*directory.iterdir(), shutil.copy(DATA / "1ubi_ca.pdb.gz", tmp_path / "AF-P0CG48-F1-model_v4.pdb.gz")]
        random.Random(0).shuffle(paths)
        with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
            for path in paths:
                archive.add(path, path.name)
        options = {"join_fragments": True, "annotate": True}
        short, joined = foldcut.predict(tmp_path / "all.tar.gz", write_domains=tmp_path / "out", **options)
        assert (len(short.chain), joined.id, joined.chain.accession) == (76, "AF-Q8WZ42-model_v4", "Q8WZ42")
        assert (joined.chain.sequence, joined.n_domains) == (self.chain.sequence, 36)
        assert score_chain(self.labels, joined.segmentation.labels(len(self.chain)))["iou"] > 0.95
        assert {domain.superfamily for domain in joined.domains} == {"3.10.20.90"}
        assert [domain.group for domain in joined.domains] == list(range(1, 37))
        assert joined.segmentation.library == short.segmentation.library is not None
        assert all(domain.superfamily_name and domain.topology and domain.nearest_name for domain in joined.domains)
        assert max(domain.radius_of_gyration for domain in joined.domains) < 13
        written = read_chain(tmp_path / "out" / f"{joined.domain_id(30)}.pdb")
        assert np.array_equal(written.numbers, joined.domains[29].residues + 1)
        with foldcut.Client(server.address) as client:
            (served,) = client.predict(directory, **options)
        assert [row | {"source": ""} for row in served.domain_rows()] == [
            row | {"source": ""} for row in joined.domain_rows()
        ]

    def test_grpc_sorts_fragments_by_their_headers(self, server, directory, files):
        in_glob_order = [files[name] for name in sorted(files)]  # F1, F10, F2, ...
        (message,) = predict_over_grpc(server, fragments={"files": in_glob_order})
        assert message.chopping == foldcut.predict(directory, join_fragments=True)[0].chopping

    def test_missing_fragment_is_reported(self, directory, files):
        (directory / list(files)[-1]).unlink()
        assert "one is missing if it has more than" in run_command("predict", directory, "--join-fragments").stderr
        (directory / "AF-Q8WZ42-F3-model_v4.pdb.gz").unlink()
        process = run_command("predict", directory, "--join-fragments")
        assert (process.returncode, "without F3," in process.stderr) == (1, True)

    def test_lone_full_length_first_fragment_gets_a_note(self, directory):
        path = directory / "AF-Q8WZ42-F1-model_v4.pdb.gz"
        (result,) = foldcut.predict(path, join_fragments=True, method="hybrid")
        assert (result.id, len(result.chain)) == ("AF-Q8WZ42-F1-model_v4", 1400)
        assert "one is missing if it has more than 1,400" in result.notes[0]

    @pytest.mark.parametrize(
        ("order", "has_headers", "cause"),
        [((0, 2, 1), False, "disagree"), ((0, 1, 1), True, "missing or repeated"), ((1, 2), True, "residue 201")],
    )
    def test_unnamed_fragments_that_do_not_continue_each_other_fail(self, files, order, has_headers, cause):
        contents = [gzip.decompress(list(files.values())[index]) for index in order]
        contents = [content if has_headers else content.replace(b"DBREF", b"OTHER") for content in contents]
        fragments = tuple(enumerate((BytesSource("f", "f", len(content), content) for content in contents), 1))
        (result,) = read_fragments(FragmentsSource("f", "f", fragments), (), "auto")
        assert cause in str(result.error)

    def test_warns_once_without_join_fragments(self, directory, files):
        process = run_command("predict", directory, "--jobs", 1)
        assert (len(parse_tsv(process.stdout)), process.stderr.count("--join-fragments")) == (len(files), 1)


def test_groups_are_joined_across_fragments():
    chain, _ = build_polyubiquitin(5)

    def build_fragment(start, groups):
        span = slice(73 * start, 73 * (start + len(groups)))
        numbers = np.arange(span.start, span.stop) + 1
        fragment = foldcut.Chain("p", chain.sequence[span], "A", chain.coordinates[span], numbers)
        domains = [foldcut.Domain(((73 * n, 73 * (n + 1)),), 0.9, group=group) for n, group in enumerate(groups)]
        segmentation = foldcut.Segmentation(tuple(domains), 0.9, "test", library="cath", group_source="pae")
        return foldcut.Result(Source("p", "p"), "A", fragment, segmentation)

    merged = merge_fragments([build_fragment(0, [1, 2, 2]), build_fragment(1, [1, 1, 1, 2])]).segmentation
    assert [domain.group for domain in merged.domains] == [1, 2, 2, 2, 3]
    assert (merged.library, merged.group_source) == ("cath", "pae")
