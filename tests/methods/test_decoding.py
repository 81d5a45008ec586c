import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldcut.core.chopping import (
    format_labels,
    group_segments_by_label,
    mark_boundary_residues,
    parse_chopping,
    renumber_labels,
)
from foldcut.core.windows import WindowDomains, join_windows, plan_windows
from foldcut.methods.distdom import BoundarySettings, segment_at_boundaries
from foldcut.methods.heuristics.short_segments import reassign_short_segments
from foldcut.methods.heuristics.tandem_repeats import copy_maps_to_repeats
from foldcut.methods.pairnet.decoding import (
    RESIDUES_PER_TOKEN,
    DecoderSettings,
    PairMaps,
    decode_labels,
)

from support.strategies import generate_labels


def build_perfect_maps(labels):
    inside = (labels > 0).astype(np.float32)
    starts = np.arange(0, len(labels), RESIDUES_PER_TOKEN)
    shared_counts = np.add.reduceat((labels[:, None] == labels) * inside, starts, axis=1)
    same = shared_counts / np.maximum(np.add.reduceat(inside, starts), 1)
    return PairMaps(same.astype(np.float32), inside, mark_boundary_residues(labels).astype(np.float32))


@given(generate_labels(), st.integers(0, 7))
def test_perfect_maps_decode_to_their_domains_whatever_the_leading_padding(labels, padding):
    maps = build_perfect_maps(np.pad(labels, (padding, 0))).remove_leading_padding(padding)
    decoded, confidences = decode_labels(maps, DecoderSettings())
    assert np.array_equal(renumber_labels(decoded), labels)
    assert (confidences > 0.85).all()


@given(st.integers(1, 300), st.integers(0, 1000), st.floats(0.05, 5))
def test_any_maps_decode_to_valid_domains(length, seed, shape):
    rng = np.random.default_rng(seed)
    maps = PairMaps(
        *(rng.beta(shape, shape, size).astype(np.float32) for size in ((length, -(-length // 4)), length, length))
    )
    labels, confidences = decode_labels(maps, DecoderSettings())
    assert len(labels) == length
    assert len(confidences) == labels.max()
    assert (np.bincount(labels)[1:] >= DecoderSettings.min_domain).all()
    assert ((confidences >= 0) & (confidences <= 1.001)).all()


@given(st.lists(st.tuples(st.integers(40, 1200), st.integers(0, 60)), min_size=1, max_size=25))
def test_windows_join_without_a_seam(domains):
    labels = np.concatenate([[number] * size + [0] * linker for number, (size, linker) in enumerate(domains, 1)])
    windows = []
    for start, end in plan_windows(len(labels), 1022):
        window_labels = renumber_labels(labels[start:end])
        windows.append(WindowDomains((start, end), window_labels, np.full(window_labels.max(), 0.5)))
    joined, confidences = join_windows(windows, 28)
    assert np.array_equal(renumber_labels(joined), labels)
    assert confidences[joined[joined > 0] - 1] == pytest.approx(0.5)


def test_windows_that_do_not_overlap_keep_their_own_domains():
    windows = [WindowDomains((start, start + 50), np.ones(50, int), np.array([start / 100])) for start in (0, 50)]
    joined, confidences = join_windows(windows, 28)
    assert (format_labels(joined), confidences.tolist()) == ("1-50,51-100", [0, 0.5])


@pytest.mark.parametrize(
    ("chopping", "expected"),
    [("11-11_61-100,12-60", "11-60,61-100"), ("3-5_41-100", "41-100"), ("1-5_41-100", "1-5_41-100")],
)
def test_a_short_segment_leaves_its_domain(chopping, expected):
    labels = parse_chopping(chopping, 100)
    reassign_short_segments(labels, 5)
    assert format_labels(labels) == expected


@given(generate_labels(1, 9))
def test_reassigning_short_segments_moves_no_other_residue(labels):
    segments_by_label = group_segments_by_label(labels)
    reassign_short_segments(labels, 5)
    for label, segments in segments_by_label.items():
        assert all((labels[start:end] == label).all() for start, end in segments if end - start >= 5)


@given(st.integers(1, 600), st.integers(0, 1000))
def test_distdom_domains_have_forty_residues(length, seed):
    labels, _ = segment_at_boundaries(np.random.default_rng(seed).random(length), BoundarySettings(0.5, 0.5, 0.5))
    assert labels.max() <= 1 or np.bincount(labels)[1:].min() >= 40


def test_distdom_splits_at_the_peak_and_not_at_a_low_run():
    curve = 0.6 * np.exp(-(((np.arange(300) - 120) / 5) ** 2)) + 0.1 * np.exp(-(((np.arange(300) - 220) / 5) ** 2))
    assert format_labels(segment_at_boundaries(curve, BoundarySettings(0.05, 0.06, 0.2))[0]) == "1-120,121-300"


@given(st.integers(40, 150), st.integers(0, 20), st.integers(2, 4), st.integers(0, 2**16))
def test_later_copies_take_the_first_ones_map(unit_length, linker_length, copies, seed):
    rng = np.random.default_rng(seed)
    unit, linker = ("".join(rng.choice(list("ACDEFGHIKLMNPQRSTVWY"), n)) for n in (unit_length, linker_length))
    sequence = linker.join([unit] * copies)
    same = np.zeros((len(sequence), -(-len(sequence) // RESIDUES_PER_TOKEN)), np.float32)
    same[:unit_length, : -(-unit_length // RESIDUES_PER_TOKEN)] = 1
    maps = PairMaps(same, np.ones(len(sequence)), np.zeros(len(sequence)))

    copied = copy_maps_to_repeats(maps, sequence, 40).same
    starts = range(0, len(sequence), unit_length + linker_length)
    inner_tokens = [
        slice(start // RESIDUES_PER_TOKEN + 2, (start + unit_length) // RESIDUES_PER_TOKEN - 2) for start in starts
    ]
    for start, copy_tokens in zip(starts, inner_tokens, strict=True):
        for tokens in inner_tokens:
            assert (copied[start : start + unit_length, tokens] == (tokens == copy_tokens)).all()
    assert copy_maps_to_repeats(maps, unit + linker, 40) is maps
