"""Hypothesis strategies."""

import numpy as np
from hypothesis import strategies as st

from foldcut.core.chopping import renumber_labels


def generate_labels(min_length=30, max_length=120):
    runs = st.lists(st.tuples(st.integers(0, 4), st.integers(min_length, max_length)), min_size=1, max_size=8)
    return runs.map(lambda pairs: renumber_labels(np.repeat(*np.array(pairs).T)))
