"""structnet's inputs: functions of the C-alpha distances, so nothing depends on orientation.

They are computed inside the graph, so training and serving cannot disagree. The amino acids are not
used: a designed backbone with a dummy sequence gets the same result as a real one. Residues run along
the last axis, since ONNX Runtime is slow on arrays whose last axis is short.
"""

import torch
from torch import Tensor
from torch.nn import functional

_NEIGHBOURS = (-4, -3, -2, -1, 1, 2, 3, 4)
_PADDING_SQUARED_DISTANCE = 1e8  # the squared distance of padding from everything
_OUTSIDE_COORDINATE = 1e3  # angstroms; the coordinate of the neighbours past a chain's end

# Two maps, each sigmoid(height - squared distance / width): one is 0.5 at 8 angstroms, and one decays by 30.
_HEIGHTS, _WIDTHS = (4.0, 1.0), (16.0, 200.0)
_TYPICAL_SUMS = (10.0, 50.0)  # of each map's rows

PAIR_FEATURES = len(_WIDTHS)
RESIDUE_FEATURES = len(_NEIGHBOURS) + 2 * PAIR_FEATURES + 1


def compute_geometry_features(coordinates: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Return the residue features (B x L x F) and the pair features (B x P x L x L).

    `coordinates` is B x L x 3, in angstroms, and `present` (B x L) is 0 on padding.
    """
    coordinates, absent = coordinates.transpose(1, 2), 1 - present.unsqueeze(1)
    ones = torch.ones_like(absent)
    pairs = _compute_proximity_maps(coordinates, ones, absent)
    residues = torch.cat(
        [_compute_local_distances(coordinates, absent), _compute_burial(coordinates, ones, pairs), ones], 1
    )
    return residues.transpose(1, 2), pairs


def _to_map_constants(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return one of `values` for each map (P x 1 x 1). A blocking copy would synchronise a GPU."""
    return torch.tensor(values).to(device, non_blocking=True)[:, None, None]


def _compute_proximity_maps(coordinates: Tensor, ones: Tensor, absent: Tensor) -> Tensor:
    """Return both maps.

    |a - b|^2 = |a|^2 + |b|^2 - 2 a.b, so both maps are one matrix product and one sigmoid.
    """
    norms = coordinates.square().sum(1, keepdim=True) + absent * _PADDING_SQUARED_DISTANCE
    rows = torch.cat([coordinates, norms, ones], 1).unsqueeze(1)
    columns = torch.cat([-2 * coordinates, ones, norms], 1).unsqueeze(1)
    constant_term = torch.tensor([0.0, 0, 0, 1, 0]).to(coordinates.device, non_blocking=True)[:, None]
    rows = _to_map_constants(_HEIGHTS, coordinates.device) * constant_term - rows / _to_map_constants(
        _WIDTHS, coordinates.device
    )
    return (rows.transpose(2, 3) @ columns).sigmoid()


def _compute_burial(coordinates: Tensor, ones: Tensor, pairs: Tensor) -> Tensor:
    """Return each neighbourhood's total weight, and its centroid's offset, which is large at the surface."""
    summed, count = (torch.cat([coordinates, ones], 1).unsqueeze(1) @ pairs).split([3, 1], dim=2)  # type: ignore[no-untyped-call]
    count = count + 1e-3
    centroid_offsets = (summed / count - coordinates.unsqueeze(1)).square().sum(2, keepdim=True).sqrt()
    typical = _to_map_constants(_TYPICAL_SUMS, coordinates.device)
    return torch.cat([count * (2 / typical) - 2, centroid_offsets * (2 / typical.sqrt()) - 1.5], 2).flatten(1, 2)


def _compute_local_distances(coordinates: Tensor, absent: Tensor) -> Tensor:
    """Return the distances to the neighbours along the chain."""
    max_offset = max(_NEIGHBOURS)
    shifted = functional.pad(
        coordinates + absent * _OUTSIDE_COORDINATE, (max_offset, max_offset), value=_OUTSIDE_COORDINATE
    )
    neighbours = torch.stack(
        [shifted[:, :, max_offset + step : (step - max_offset) or None] for step in _NEIGHBOURS], 1
    )
    distances = (neighbours - coordinates.unsqueeze(1)).square().sum(2).sqrt()
    return distances.clamp(max=20) / 3 - 2.5
