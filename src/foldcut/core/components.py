"""Connected components of a small graph, without SciPy's import time."""

from collections.abc import Iterable


def number_components(node_count: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """Return the component of each of `node_count` nodes under `edges`, numbered from 1 in order of first node."""
    labels = list(range(node_count))
    for first, second in edges:
        if (old_label := labels[second]) != (new_label := labels[first]):
            labels = [new_label if label == old_label else label for label in labels]
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels), 1)}
    return [numbers[label] for label in labels]
