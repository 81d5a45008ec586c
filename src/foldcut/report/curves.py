"""The per-residue curves under a diagram. They are never downsampled, however long the chain is."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from foldcut.core.arrays import Floats, find_run_edges
from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment
from foldcut.core.details import Details

_CONFIDENT_PLDDT = 70


class Curve(NamedTuple):
    """One value per residue, with its caption and scale."""

    kind: str
    """The CSS class."""
    caption: str
    value_name: str
    """The value's label in the tooltip. It is empty if the values only mark boundaries."""
    values: Floats
    max_value: float
    digits: int
    threshold: float | None = None
    """The value at which the dashed line is drawn."""
    masked_segments: tuple[Segment, ...] = ()

    @property
    def height(self) -> int:
        """The height of the SVG view box: `max_value` on the scale of `quantized_values`."""
        return round(self.max_value * 10.0**self.digits)

    @property
    def quantized_values(self) -> list[int]:
        """The values as integer multiples of the last digit shown."""
        return list(np.rint(self.values * 10.0**self.digits).astype(int).tolist())

    @property
    def path(self) -> str:
        """The SVG path of the area under the step function, one unit wide per residue."""
        values = self.quantized_values
        steps = []
        previous = 0
        for start, end in pairwise(find_run_edges(np.array(values))):
            steps.append(f"v{previous - values[start]}h{end - start}")
            previous = values[start]
        return f"M0 {self.height}{''.join(steps)}v{previous}z"


def build_curves(chain: Chain, details: Details | None) -> list[Curve]:
    """Return the boundary curve of `details` and the pLDDT curve of `chain`, omitting whichever is absent."""
    curves = [_build_boundary_curve(details)] if details else []
    if chain.plddt is not None:
        caption = f"pLDDT, 0 to 100; the dashed line is {_CONFIDENT_PLDDT}"
        curves.append(Curve("plddt", caption, "pLDDT", chain.plddt, 100, 1, _CONFIDENT_PLDDT))
    return curves


def _build_boundary_curve(details: Details) -> Curve:
    values, masked_segments = details.boundary.copy(), details.unseen
    for start, end in masked_segments:
        values[start:end] = 0
    if sum(end - start for start, end in masked_segments) == len(values):
        return Curve("marks", "The whole chain was masked", "", values, 1, 0, None, masked_segments)
    if np.isin(values, (0, 1)).all():
        caption = "The method's boundaries; it gives no probabilities"
        return Curve("marks", caption, "", values, 1, 0, None, masked_segments)
    caption = f"Boundary probability, 0 to 1; the dashed line is its threshold, {details.threshold:.2f}"
    return Curve("boundary", caption, "boundary probability", values, 1, 2, details.threshold, masked_segments)
