"""DistDom's features: estimated, supplied and searched."""

import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldcut
from foldcut.core.config import Databases
from foldcut.core.features import FEATURE_PARTS
from foldcut.errors import SearchError
from foldcut.features.alignment import read_a3m
from foldcut.features.columns import AMINO_ACIDS, PSSM_ORDER
from foldcut.features.readers import read_hhm, read_pssm
from foldcut.features.search import ProfileSearcher

from support.commands import find_hanging_searches, parse_tsv, require_programs, run_command, wait_until
from support.inputs import UBIQUITIN, read_chain
from support.paths import DATA

RECORD = f">u\n{UBIQUITIN}\n"
A3M = (
    f"#76\t1\n>101\n{UBIQUITIN}\n>a\n{UBIQUITIN[:10]}gg{UBIQUITIN[10:20]}--{UBIQUITIN[22:]}\n\0>b\n--W{UBIQUITIN[3:]}\n"
)
POINTS = read_chain(DATA / "1ubi_ca.pdb.gz").coordinates
DISTANCES = np.linalg.norm(POINTS[:, None] - POINTS, axis=2)
UNRELATED = "WWCHPYGNWCHDPYRNCWWHPGYNCMWHP" * 2


def compute_features(inputs=RECORD, **options):
    (result,) = foldcut.compute_features(inputs, **options)
    assert result.error is None
    return result.chain.features


def test_estimates_correlate_with_the_sequence_and_structure():
    features = compute_features()
    assert features.sources == dict.fromkeys(FEATURE_PARTS, "estimated")
    assert features.profile.shape == (76, 73)
    assert features.profile[:, 53:].sum(1) == pytest.approx(1, abs=1e-5)
    consensus = np.array(list(PSSM_ORDER))[features.profile[:, :20].argmax(1)]
    assert (consensus == list(UBIQUITIN)).mean() > 0.5
    assert np.corrcoef(features.distances.ravel(), DISTANCES.clip(0, 24).ravel())[0, 1] > 0.6


def test_an_alignment_gives_every_column():
    features = read_a3m(A3M.encode(), UBIQUITIN)
    assert features.missing == {"distances"}
    phenylalanine_factors = [0.1062, 0.2591, 0.8465, 0.4681, 0.5952]
    assert features.profile[3, 21:26] == pytest.approx(phenylalanine_factors, abs=1e-4)
    assert features.profile[2, 53 + AMINO_ACIDS.index("W")] == pytest.approx(1 / 3, abs=0.02)
    match_to_insert, match_to_delete = features.profile[:, 47], features.profile[:, 48]
    assert (match_to_insert.nonzero()[0].tolist(), match_to_delete.nonzero()[0].tolist()) == ([9], [19])


@given(st.lists(st.lists(st.sampled_from(["A", "W", "X", "-", "Kgg"]), min_size=8, max_size=8), max_size=6))
def test_any_alignment_gives_columns_in_range(rows):
    a3m = ">q\nMKVLAXWE\n" + "".join(f">s\n{''.join(row)}\n" for row in rows)
    profile = read_a3m(a3m.encode(), "MKVLAXWE").profile
    assert ((profile >= 0) & (profile <= 1)).all()
    assert profile[:, 53:].sum(1) == pytest.approx(1, abs=1e-5)


@require_programs("hhmake")
def test_hhmake_output_agrees_with_the_alignment(tmp_path):
    (tmp_path / "u.a3m").write_text(A3M.partition("\n")[2].replace("\0", ""))
    subprocess.run(["hhmake", "-i", "u.a3m", "-o", "u.hhm", "-v", "0", "-id", "100"], cwd=tmp_path, check=True)
    profile = read_hhm((tmp_path / "u.hhm").read_bytes().replace(b"\n", b"\r\n"), UBIQUITIN).profile
    assert np.abs(profile[:, 26:46] - read_a3m(A3M.encode(), UBIQUITIN).profile[:, 26:46]).mean() < 0.005
    assert profile[:, 46:49].sum(1) == pytest.approx(1, abs=0.01)


def test_pssm_values_without_separating_spaces():
    row = "    1 M   -2-10-11" + " -1" * 17 + "    0" * 20 + "  1.50 inf\n"
    assert read_pssm(row.encode(), "M").profile[0, [0, 1, 2, 3, 20]] == pytest.approx([0.3, 0, 0, 0.4, 0.25])


def test_supplied_parts_are_used_and_the_rest_estimated(tmp_path):
    np.savetxt(tmp_path / "u.distances.txt", DISTANCES)
    features = compute_features(profiles=tmp_path)
    assert (features.sources["distances"], features.sources["pssm"]) == ("supplied", "estimated")
    assert features.distances == pytest.approx(DISTANCES)
    np.savetxt(tmp_path / "u.feat", read_a3m(A3M.encode(), UBIQUITIN).profile)
    assert compute_features(profiles=tmp_path).sources["hmm"] == "feat"


def test_an_a3m_is_an_input_too(tmp_path):
    (tmp_path / "u.a3m").write_text(A3M)
    (row,) = parse_tsv(run_command("predict", tmp_path / "u.a3m", "--method", "distdom").stdout)
    assert (row["id"], row["length"]) == ("u", "76")
    assert row["method"].endswith("pssm=a3m hmm=a3m frequencies=a3m distances=estimated")


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("u.a3m", lambda path: path.write_text(A3M.replace("MQIF", "MQWF")), "residue 3 is W, not I"),
        ("u.a3m", lambda path: path.write_text(A3M + ">c\nMQ\n"), "sequence 4 has 2 match columns"),
        ("u.pssm", lambda path: path.write_text("nothing"), "not a complete PSSM"),
        ("u.hhm", lambda path: path.write_text(""), "not an HHM"),
        ("u.npz", lambda path: path.write_text("x"), "not a readable .npz"),
        ("u.feat", lambda path: np.savetxt(path, np.zeros((75, 73))), "75 residues"),
        ("u.feat", lambda path: np.savetxt(path, read_a3m(b">q\n" + b"K" * 76, "K" * 76).profile), "another sequence"),
        (
            "u.distances.txt",
            lambda path: np.savetxt(path, np.where(DISTANCES > 12, 0, (DISTANCES + 1) / 13)),
            "already normalised",
        ),
        ("u.distances.txt", lambda path: np.savetxt(path, DISTANCES[1:]), "75 x 76"),
    ],
)
def test_invalid_profile_fails_only_its_chain(tmp_path, name, write, cause):
    write(tmp_path / name)
    bad, good = foldcut.predict(RECORD + f">other\n{UBIQUITIN}\n", "distdom", profiles=tmp_path)
    assert name in str(bad.error)
    assert cause in str(bad.error)
    assert good.n_domains == 1


def test_written_features_are_read_back_with_no_esm(tmp_path):
    (tmp_path / "in.fasta").write_text(f">../u|1\n{UBIQUITIN}\n>.._u_1\nMKVLLE\n")
    process = run_command("features", tmp_path / "in.fasta", "-o", tmp_path / "out")
    assert process.returncode == 1
    assert "already written for another sequence" in process.stderr
    (path,) = (tmp_path / "out").iterdir()
    with np.load(path) as arrays:
        assert (arrays["profile"].shape, arrays["distances"].shape) == ((76, 73), (76, 76))
    arguments = "predict", "-", "--method", "distdom"
    no_esm = {"FOLDCUT_CACHE": str(tmp_path), "FOLDCUT_ESM_DIR": str(tmp_path)}
    record = f">../u|1\n{UBIQUITIN}\n"
    assert (
        run_command(*arguments, "--profiles", tmp_path / "out", stdin=record, env=no_esm).stdout
        == run_command(*arguments, stdin=record).stdout
        != ""
    )


@pytest.mark.usefixtures("isolated_cache")
class TestSearches:
    def test_real_searches_and_their_cache(self, databases, isolated_cache):
        searcher = ProfileSearcher(Databases(databases.blast, databases.hhblits))
        features = searcher.complete_features(foldcut.Features(), UBIQUITIN)
        assert features.sources == {"pssm": "psiblast", "hmm": "hhblits", "frequencies": "hhblits"}
        assert (features.profile[:, 53:] > 0.01).sum(1).mean() > 2
        assert not np.array_equal(features.profile[:, :20], read_a3m(RECORD.encode(), UBIQUITIN).profile[:, :20])
        cancelled = threading.Event()
        cancelled.set()  # only a cache hit can succeed now
        assert np.array_equal(
            searcher.complete_features(foldcut.Features(), UBIQUITIN, cancelled).profile, features.profile
        )

    def test_cache_evicts_the_least_recently_used_entry(self, databases, isolated_cache):
        sequences, cancelled = [UBIQUITIN[start : start + 70] for start in range(3)], threading.Event()
        cancelled.set()
        ProfileSearcher(Databases(databases.blast)).complete_features(foldcut.Features(), sequences[0])
        (first,) = isolated_cache.glob("searches/*/*.npz")
        searcher = ProfileSearcher(Databases(databases.blast, cache_mib=2.5 * first.stat().st_size / 2**20))
        for index in (1, 0, 2):
            time.sleep(0.02)  # modification times have a coarse resolution
            searcher.complete_features(foldcut.Features(), sequences[index])
        assert len(list(isolated_cache.glob("searches/*/*.npz"))) == 2
        assert first.exists()
        assert searcher.complete_features(foldcut.Features(), sequences[2], cancelled).sources == {"pssm": "psiblast"}

    def test_search_without_hits_returns_the_single_sequence_profile(self, databases):
        features = compute_features(UNRELATED, blast_db=databases.blast, hhblits_db=databases.hhblits)
        assert features.sources == {
            "pssm": "psiblast",
            "hmm": "hhblits",
            "frequencies": "hhblits",
            "distances": "estimated",
        }
        assert features.profile[:, 53:].max(1) == pytest.approx(1)

    def test_a_failed_search_is_an_error_and_not_an_estimate(self, tmp_path):
        (tmp_path / "broken.pin").write_text("not an index")
        (result,) = foldcut.predict(RECORD, "distdom", blast_db=tmp_path / "broken")
        assert isinstance(result.error, SearchError)
        assert "psiblast failed" in str(result.error)

    def test_a_missing_database_or_program_is_found_at_start(self, tmp_path, databases):
        arguments = "predict", "-", "--method", "distdom", "--hhblits-db"
        for process, cause in (
            (run_command(*arguments, tmp_path / "none", stdin=RECORD), "not a hhblits database"),
            (run_command(*arguments, databases.hhblits, stdin=RECORD, env={"PATH": str(tmp_path)}), "hhsuite"),
        ):
            assert (process.returncode, process.stdout) == (2, "")
            assert cause in process.stderr

    @pytest.mark.usefixtures("hanging_psiblast")
    def test_timeout_and_concurrency_limit(self, databases):
        searcher, counts = ProfileSearcher(Databases(databases.blast, timeout=0.4, max_searches=2)), []

        def are_searches_done():
            counts.append(len(find_hanging_searches()))
            return all(search.done() for search in searches)

        with ThreadPoolExecutor(5) as threads:
            searches = [threads.submit(searcher.complete_features, foldcut.Features(), UBIQUITIN) for _ in range(5)]
            wait_until(are_searches_done)
        assert max(counts) == 2
        wait_until(lambda: not find_hanging_searches())
        assert all("timeout of 0.4 s" in str(search.exception()) for search in searches)
