"""The pair network's loss, against labels and optionally a teacher's probabilities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from foldcut.core.arrays import Bools, Ints
from foldcut.core.chopping import mark_boundary_residues
from foldcut.methods.pairnet.decoding import RESIDUES_PER_TOKEN

from ..dataset import MIN_CHAIN_LENGTH

type Logits = tuple[Tensor, Tensor]
"""The network's outputs: same (B x L x L/4), and inside and boundary (B x 2 x L)."""

_SPLITTABLE_WEIGHT = 0.05  # of a pair inside a domain that CATH might split


class Sample(NamedTuple):
    """A training chain after augmentation."""

    source: Any
    """What the task builds the network's inputs from, since an epoch's inputs would not fit in memory."""
    labels: Ints
    ignored: Bools
    splittable: Bools | bool = False


class Targets(NamedTuple):
    """A batch's labels."""

    rows: Tensor
    """4 x B x L: the labels, and the masks of boundary, labelled (not ignored) and splittable residues."""
    max_label: int
    """Computed on the host, since reading it from a GPU would synchronise."""


def stack_targets(samples: Sequence[Sample], length: int) -> Targets:
    """Return the targets of `samples`, zero-padded to `length` residues."""
    rows = np.zeros((4, len(samples), length), np.int64)
    for index, (_, labels, ignored, splittable) in enumerate(samples):
        for row, values in zip(rows, (labels, mark_boundary_residues(labels), ~ignored, splittable), strict=True):
            row[index, : len(labels)] = values
    return Targets(torch.from_numpy(rows), int(rows[0].max()))


def compute_pair_loss(
    logits: Logits,
    targets: Targets,
    present: Tensor,
    teacher_logits: Logits | None,
    teacher_fraction: float,
    size_exponent: float,
) -> Tensor:
    """Return the loss summed over a batch's chains. Each chain has the same weight, as in the mean IoU.

    Args:
        logits: The outputs of the network that is trained.
        targets: The labels.
        present: B x L; 0 on padding.
        teacher_logits: A teacher's outputs. They are the only target of ignored residues, which otherwise have no loss.
        teacher_fraction: The teacher's fraction of the targets of labelled residues.
        size_exponent: A residue is weighted by its domain's length to the minus this power.
    """
    same, residues = (values.float() for values in logits)
    batch_size = len(same)
    labels, boundary, scored, splittable = targets.rows.to(same.device, non_blocking=True)
    scored = scored * present
    members = (labels.unsqueeze(2) == torch.arange(1, targets.max_label + 2, device=same.device)).float()  # B x L x D
    token_members = members.unflatten(1, (-1, RESIDUES_PER_TOKEN)).sum(2)
    same_targets = members @ token_members.mT / token_members.sum(2).unsqueeze(1).clamp(min=1)  # B x L x tokens
    size_weights = members @ _compute_size_weights(members.sum(1), size_exponent).unsqueeze(2)
    residue_targets = torch.stack([labels > 0, boundary > 0], 1).float()
    residue_mask = torch.stack([scored, (boundary | (1 - splittable)) * scored], 1)

    if teacher_logits is not None:
        teacher_same, teacher_residues = (values.float().sigmoid() for values in teacher_logits)
        ignored = (present - scored).unsqueeze(2)
        teacher_inside = teacher_residues[:, :1].mT * present.unsqueeze(2)
        teacher_sizes = teacher_same @ teacher_inside.reshape(batch_size, -1, RESIDUES_PER_TOKEN).sum(2, keepdim=True)
        size_weights = size_weights.lerp(teacher_inside * _compute_size_weights(teacher_sizes, size_exponent), ignored)
        ignored_pairs = torch.maximum(ignored, ignored.reshape(batch_size, 1, -1, RESIDUES_PER_TOKEN).amax(3))
        same_targets = same_targets.lerp(teacher_same, ignored_pairs.clamp(min=teacher_fraction))
        residue_targets = residue_targets.lerp(teacher_residues, ignored.mT.clamp(min=teacher_fraction))
        residue_mask, scored = present.unsqueeze(1).expand(-1, 2, -1), present

    weights = size_weights * size_weights.reshape(batch_size, 1, -1, RESIDUES_PER_TOKEN).sum(3)
    total_weight = weights.sum((1, 2)).clamp(min=1.0)
    weights = weights * (1 - (1 - _SPLITTABLE_WEIGHT) * same_targets * splittable.unsqueeze(2))
    pair_loss = cross_entropy(same, same_targets, weights, reduction="none").sum((1, 2))
    residue_loss = cross_entropy(residues, residue_targets, residue_mask, reduction="none").sum((1, 2))
    return torch.sum(pair_loss / total_weight + residue_loss / scored.sum(1).clamp(min=1))


def _compute_size_weights(domain_sizes: Tensor, exponent: float) -> Tensor:
    # A small domain has few pairs, but finding it decides the domain count.
    return domain_sizes.clamp(min=MIN_CHAIN_LENGTH).pow(-exponent)
