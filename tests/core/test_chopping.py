"""Parsing and formatting choppings."""

import numpy as np
import pytest
from hypothesis import given

from foldcut import Chain, InputError
from foldcut.core.chopping import format_labels, parse_chopping

from support.strategies import generate_labels


@given(generate_labels(1, 50))
def test_format_and_parse_round_trip(labels):
    assert np.array_equal(parse_chopping(format_labels(labels), len(labels)), labels)


def test_author_numbers_in_a_chopping():
    assert parse_chopping("-3--2_52(A),1-52", 5, ["-3", "-2", "1", "52", "52(A)"]).tolist() == [1, 1, 2, 2, 1]


@pytest.mark.parametrize("text", ["1-20,20-30", "5-3", "0-4", "1-99", "one-two"])
def test_invalid_chopping_is_rejected(text):
    with pytest.raises(InputError):
        parse_chopping(text, 40)


@pytest.mark.parametrize(
    ("numbers", "insertion_codes", "expected"),
    [
        ([1, 2, 3, 4, 2, 3, 4, 5], "XXXX    ", "1(X)-4(X)_2-5"),  # a propeptide, as in PDB entry 1DIX
        ([1, 2, 2, 2, 3, 4, 5, 6], "  AB    ", "1-6"),
        ([1, 2, 2, 101, 102, 3, 4, 5], "  A     ", "1-2(A)_101-102_3-5"),
    ],
)
def test_author_ranges_are_split_only_at_numbering_breaks(numbers, insertion_codes, expected):
    chain = Chain("a", "A" * 8, numbers=numbers, insertion_codes=insertion_codes)
    assert chain.format_chopping(((0, 8),)) == expected
