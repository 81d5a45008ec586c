from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import foldcut
from foldcut.core.config import RuntimeConfig
from foldcut.core.options import PredictionOptions
from foldcut.evaluation.metrics import score_chain
from foldcut.io.discovery import discover_sources
from foldcut.methods.heuristics.plddt_mask import find_ordered_parts, mark_ordered_residues
from foldcut.methods.loading import load_method
from foldcut.methods.registry import METHODS
from foldcut.run.job import JobConfig
from foldcut.run.pipeline import run_on_pool
from foldcut.run.pool import ProcessPool, ThreadPool

from support.inputs import UBIQUITIN, build_polyubiquitin, read_chain, read_inputs, transform_chain
from support.paths import DATA, EXAMPLE, FASTA
from support.results import summarise_results
from support.synthetic_chains import concatenate_pieces, load_single_domains

STRUCTURE_METHODS = ["structnet", "hybrid"]


def compute_label_iou(true, result):
    return score_chain(true, result.segmentation.labels(len(true)))["iou"]


def test_structnet_finds_discontinuous_domains():
    for result in foldcut.predict(EXAMPLE):
        assert [len(domain.segments) for domain in result.domains] == [2, 2]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_tells_one_domain_from_two(method, methylase):
    (one,), (two,) = foldcut.predict(DATA / "1ubi_ca.pdb.gz", method), foldcut.predict(methylase, method)
    assert one.n_domains == 1
    assert two.n_domains > 1
    assert 0 <= two.segmentation.confidence <= one.segmentation.confidence <= 1
    assert two.segmentation.method.startswith(f"{method}-")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("length", [1, 2, 9, 21, 22, 33])
def test_tiny_chains_get_a_result(method, length, methylase):
    chain = foldcut.Chain("tiny", methylase.sequence[:length], coordinates=methylase.coordinates[:length])
    (result,) = foldcut.predict(chain, method, details=True)
    assert result.error is None
    assert result.n_domains <= (length >= 22)
    assert len(result.segmentation.details.boundary) == length


@pytest.mark.parametrize("method", STRUCTURE_METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_rotation_translation_renumbering_and_a_dummy_sequence_change_nothing(method, seed, methylase):
    changed = transform_chain(methylase, Rotation.random(rng=seed).as_matrix(), 900 * seed)
    changed = replace(changed, numbers=np.arange(327) * 2 - 50, sequence="G" * 327)
    before, after = foldcut.predict([methylase, changed], method)
    assert after.positions == before.positions
    assert after.chopping.startswith("-50-")
    assert after.segmentation.confidence == pytest.approx(before.segmentation.confidence, abs=1e-3)


@pytest.mark.parametrize("method", STRUCTURE_METHODS)
def test_neighbours_and_jobs_change_nothing(method):
    paths = sorted(DATA.glob("*.gz")) * 5
    alone = [result for path in paths for result in summarise_results(foldcut.predict(path, method))]
    assert summarise_results(foldcut.predict(paths, method, jobs=1)) == alone
    assert summarise_results(foldcut.predict(paths, method, jobs=2)) == alone


def test_a_sequences_neighbours_change_nothing():
    assert foldcut.predict(FASTA, jobs=2)[2].segmentation == foldcut.predict(UBIQUITIN)[0].segmentation


def test_a_run_computes_a_repeated_sequence_once():
    computed = []

    class CountingPool(ThreadPool):
        def execute(self, tasks):
            envelopes = super().execute(tasks)
            computed.extend(
                result.chain.sequence for envelope in envelopes for result in envelope.results if result.segmentation
            )
            return envelopes

    sequences = [UBIQUITIN, UBIQUITIN[:60], "AC?DE"] * 40
    fasta = "".join(f">p{index}\n{sequence}\n" for index, sequence in enumerate(sequences))
    with CountingPool(1) as pool:
        envelopes = list(run_on_pool(pool, discover_sources(fasta), JobConfig(domain_files=True)))
    results = [result for envelope in envelopes for result in envelope.results]
    assert computed == sequences[:2]
    assert [result.id for result in results] == [f"p{index}" for index in range(120)]
    assert [result.segmentation for result in results[-3:-1]] == [
        foldcut.predict(sequence)[0].segmentation for sequence in sequences[:2]
    ]
    assert b">p117" in envelopes[117].domain_files[0].content
    assert "p119" in str(results[119].error)


@pytest.mark.parametrize("method", ["structnet", "seqnet"])
def test_the_padded_batches_of_a_gpu_change_nothing(method):
    chains = [read_chain(DATA / name) for name in ("1ubi_ca.pdb.gz", "1LCD.pdb.gz", "1A8O.pdb.gz", "4ZHL.cif.gz")]
    padded = load_method(method, RuntimeConfig("cpu", padded=True))
    plain = load_method(method, RuntimeConfig("cpu")).predict(chains, PredictionOptions(details=True))
    for chain, batched, unpadded in zip(
        chains, padded.predict(chains, PredictionOptions(details=True)), plain, strict=True
    ):
        assert batched.segmentation.details.boundary == pytest.approx(
            padded.predict([chain], PredictionOptions(details=True))[0].segmentation.details.boundary, abs=1e-4
        )
        # On a CPU, ESM-2 runs in int8.
        assert np.abs(batched.segmentation.details.pair_map - unpadded.segmentation.details.pair_map).mean() < (
            1e-5 if method == "structnet" else 0.05
        )


def test_feeding_one_process_as_for_a_gpu_changes_nothing():
    with ProcessPool(1, feed_gpu=True) as pool:
        envelopes = list(run_on_pool(pool, discover_sources(DATA), JobConfig(domain_files=True)))
    results = [result for envelope in envelopes for result in envelope.results]
    assert summarise_results(results) == summarise_results(foldcut.predict(DATA))
    assert all(
        len(envelope.domain_files) == sum(result.n_domains for result in envelope.results) for envelope in envelopes
    )


def test_low_plddt_linkers_and_tails_are_in_no_domain():
    chain, labels = build_polyubiquitin(3, linker=40)
    (result,) = foldcut.predict(chain)
    assert compute_label_iou(labels, result) > 0.95
    (disordered,) = foldcut.predict(replace(chain, plddt=np.full(len(chain), 35.0)))
    assert (disordered.error, disordered.n_domains) == (None, 0)


def test_a_short_loop_of_low_plddt_stays_in_its_domain():
    chain = read_chain(DATA / "1ubi_ca.pdb.gz")
    plddt = np.where((np.arange(76) >= 50) & (np.arange(76) < 63), 40.0, 90.0)
    assert len(foldcut.predict(replace(chain, plddt=plddt))[0].domains[0].segments) == 1


def test_a_confident_helix_that_touches_nothing_is_in_no_domain():
    fold, steps = read_chain(DATA / "1ubi_ca.pdb.gz"), np.arange(1, 41)
    outward = fold.coordinates[-1] - fold.coordinates.mean(0)
    linker = fold.coordinates[-1] + 3.8 * steps[:, None] * outward / np.linalg.norm(outward)
    turns = np.radians(100) * steps[:24]
    helix = linker[-1] + np.column_stack([2.3 * np.cos(turns), 2.3 * np.sin(turns), 1.5 * steps[:24]])
    coordinates, plddt = np.concatenate([fold.coordinates, linker, helix]), np.repeat([95.0, 35.0, 92.0], [76, 40, 24])
    chain = foldcut.Chain("anchored", "A" * 140, coordinates=coordinates, plddt=plddt)
    assert not mark_ordered_residues(chain)[80:].any()
    (result,) = foldcut.predict(chain)
    assert [len(domain.segments) for domain in result.domains] == [1]


def test_folds_that_do_not_touch_are_separate_unless_one_domain_is_requested():
    first, second = (domain.coordinates for domain in load_single_domains()[:2])
    chain = concatenate_pieces((first, 92), (60, 35), (second, 92))
    assert [len(part) for part in find_ordered_parts(chain)] == pytest.approx([len(first), len(second)], abs=3)
    (result,), (forced,) = foldcut.predict(chain, details=True), foldcut.predict(chain, domains=1)
    assert [len(domain.segments) for domain in result.domains] == [1, 1]
    assert result.segmentation.details.pair_map[0, -1] == 0
    assert forced.n_domains == 1


def test_a_domain_stays_whole_around_a_distant_fold_in_one_of_its_loops():
    host, guest = (domain.coordinates for domain in load_single_domains()[:2])
    half, coil = len(host) // 2, np.linspace(host.mean(0) + 40, host.mean(0) + 100, 40)
    coordinates = np.concatenate([host[:half], coil, guest - guest[0] + coil[-1] + 2, coil[::-1] + 5, host[half:]])
    plddt = np.repeat([92.0, 35, 92, 35, 92], [half, 40, len(guest), 40, len(host) - half])
    (result,) = foldcut.predict(foldcut.Chain("inserted", "A" * len(coordinates), coordinates=coordinates, plddt=plddt))
    assert [len(domain.segments) for domain in result.domains] == [2, 1]


def test_a_packed_region_of_intermediate_plddt_stays_in_its_domain():
    chain = read_chain(DATA / "1ubi_ca.pdb.gz")
    (result,) = foldcut.predict(replace(chain, plddt=np.repeat([64.0, 95.0], [34, 42])))
    assert [domain.segments[0][0] < 3 for domain in result.domains] == [True]


def test_a_long_structure_is_segmented_evenly_through_its_windows():
    chain, labels = build_polyubiquitin(60, linker=3)
    (result,) = foldcut.predict(chain, details=True)
    assert result.n_domains == 60
    assert compute_label_iou(labels, result) > 0.9
    assert result.segmentation.details.pair_map.shape == (256, 256)


def test_a_sequence_past_esms_limit_goes_through_windows():
    sequences = [result.chain.sequence for result in read_inputs([FASTA, DATA / "4ZHL.cif.gz", DATA / "1A8O.cif.gz"])]
    (result,) = foldcut.predict("".join(sequences))
    assert len(result.chain) > 1022
    assert result.n_domains >= 5
    assert sum(map(len, result.domains)) > 0.85 * len(result.chain)


def test_distdom_names_its_limit():
    assert "limit of 3,000 for distdom" in str(foldcut.predict("MKV" * 1001, "distdom")[0].error)


def test_usage_errors_raise():
    with pytest.raises(foldcut.SetupError, match="unknown method"):
        foldcut.predict(EXAMPLE, "chainsaw")
    with pytest.raises(TypeError, match="chain"):
        foldcut.predict(EXAMPLE, chain="A")
    with pytest.raises(foldcut.SetupError, match="only by --method distdom"):
        foldcut.predict(UBIQUITIN, profiles=DATA)
