"""The pair network's loss, with and without a teacher."""

import numpy as np
import torch

from foldcut_training.pairnet.loss import Sample, compute_pair_loss, stack_targets

LENGTH, PADDED_LENGTH = 48, 64


def sample_logits(seed):
    generator = torch.Generator().manual_seed(seed)
    shapes = (1, PADDED_LENGTH, PADDED_LENGTH // 4), (1, 2, PADDED_LENGTH)
    return tuple(torch.randn(shape, generator=generator) for shape in shapes)


def compute_gradients(logits, teacher_logits, *, is_ignored, teacher_fraction=0.5):
    """Return the gradients of the loss on a chain of two domains."""
    logits = tuple(values.clone().requires_grad_() for values in logits)
    labels = np.repeat([1, 2], LENGTH // 2) * (not is_ignored)
    targets = stack_targets([Sample(None, labels, np.full(LENGTH, is_ignored))], PADDED_LENGTH)
    present = (torch.arange(PADDED_LENGTH) < LENGTH).float()[None]
    compute_pair_loss(logits, targets, present, teacher_logits, teacher_fraction, 0.25).backward()
    return [values.grad[0] for values in logits]


def is_zero(gradients):
    return all(values.abs().max() < 1e-8 for values in gradients)


def test_ignored_residues_have_no_loss_without_a_teacher():
    assert is_zero(compute_gradients(sample_logits(0), None, is_ignored=True))


def test_ignored_residues_are_trained_towards_the_teacher_alone():
    logits, teacher_logits = sample_logits(0), sample_logits(1)
    assert is_zero(compute_gradients(teacher_logits, teacher_logits, is_ignored=True, teacher_fraction=0.0))
    gradients = compute_gradients(logits, teacher_logits, is_ignored=True, teacher_fraction=0.0)
    unpadded_regions = np.s_[:LENGTH, : LENGTH // 4], np.s_[:, :LENGTH]
    for gradient, values, expected, region in zip(gradients, logits, teacher_logits, unpadded_regions, strict=True):
        assert torch.equal(gradient[region].sign(), (values - expected)[0][region].sign())
        assert gradient.count_nonzero() == gradient[region].numel()


def test_labelled_residues_mix_the_labels_and_the_teacher():
    logits = sample_logits(0)
    labels_only = compute_gradients(logits, None, is_ignored=False)
    mixed = compute_gradients(logits, logits, is_ignored=False, teacher_fraction=0.75)
    assert not is_zero(labels_only)
    torch.testing.assert_close([4 * gradient for gradient in mixed], labels_only, atol=1e-7, rtol=1e-3)
