"""Corrects TED's automatic labels with UniProt's curated domains, since TED merges or omits many small domains."""

import re
from dataclasses import replace

import numpy as np

from foldcut.core.chopping import Segment, group_segments_by_label, renumber_labels

from ..dataset import NO_SUPERFAMILY, Example

_SPLIT_BY_CATH = ("Protein kinase", "Peptidase S1")
_NOT_GLOBULAR = ("Collagen-like", "IQ", "UIM", "WH2", "IF rod", "Myosin tail", "bZIP", "DAZ", "ITAM", "GoLoco")
_PART_OF_A_DOMAIN = ("t-SNARE", "v-SNARE", "Beta/gamma crystallin", "EF-hand", "LRRNT", "LRRCT", "CBS")
_IGNORED_FEATURES = _SPLIT_BY_CATH + _NOT_GLOBULAR + _PART_OF_A_DOMAIN
_C2H2_ZINC_FINGER = re.compile(r".{2}C.{2,4}C.{12}H.{3,5}H.{0,3}")
_MIN_FEATURE_LENGTH = 22
_MAX_FEATURE_LENGTH = 220  # CATH often splits a longer feature
_MAX_LABELLED_FRACTION = 0.25  # of a feature that counts as omitted


def add_curated_domains(example: Example, chopping: str, names: str) -> Example:
    """Return `example` with UniProt's domains and C2H2 zinc fingers wherever its labels merge or omit them.

    Args:
        example: A protein with TED's labels.
        chopping: UniProt's DOMAIN features, as 1-based ranges joined by commas. They may overlap.
        names: Their names, joined by `|`.
    """
    features = _list_features(example.sequence, chopping, names)
    labels, ignored = example.labels.copy(), example.ignored.copy()
    containing = [int(np.bincount(example.labels[start:end]).argmax()) for start, end in features]
    is_merged = np.isin(example.labels, [label for label in containing if label and containing.count(label) > 1])
    labels[is_merged], ignored[is_merged] = 0, True
    domain_count = int(example.labels.max())
    for label, (start, end) in enumerate(features, domain_count + 1):
        if (labels[start:end] > 0).mean() >= _MAX_LABELLED_FRACTION:
            continue
        if end - start <= _MAX_FEATURE_LENGTH:
            labels[start:end], ignored[start:end] = label, False
        else:
            ignored[start:end] |= labels[start:end] == 0
    superfamilies = (
        example.get_superfamily(label) if label <= domain_count else NO_SUPERFAMILY
        for label in group_segments_by_label(labels)
    )
    return replace(example, labels=renumber_labels(labels), ignored=ignored, superfamilies=",".join(superfamilies))


def _list_features(sequence: str, chopping: str, names: str) -> list[Segment]:
    """List the features that can be domains. Of nested features, the innermost is kept."""
    spans = [
        (int(span.split("-")[0]) - 1, int(span.split("-")[-1]))
        for span, name in zip(chopping.split(","), names.split("|"), strict=True)
        if span and not name.startswith(_IGNORED_FEATURES)
    ]
    spans += [match.span() for match in _C2H2_ZINC_FINGER.finditer(sequence)]
    spans = [(start, end) for start, end in spans if end - start >= _MIN_FEATURE_LENGTH]
    return [
        outer
        for outer in spans
        if not any(inner != outer and outer[0] <= inner[0] and inner[1] <= outer[1] for inner in spans)
    ]
