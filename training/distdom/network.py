"""DistDom's network: a 2D U-Net, a 1D U-Net, and two heads of attention over their outputs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from foldcut.core.arrays import Floats
from foldcut.core.features import PROFILE_WIDTH
from foldcut.methods.distdom import UNET_DEPTH

GATE_STEEPNESS = 8.0  # saturates the gate for most chains, so that one cut-off suits all multi-domain chains
_MASK_OFFSET = 1e4  # subtracted from a masked logit
_TYPICAL_LENGTH = 256


@dataclass(frozen=True)
class DistDomArchitecture:
    """The network's hyperparameters. The defaults are the paper's."""

    map_width: int = 64
    """The channel count of the 2D U-Net's first block. 0 omits that U-Net."""
    profile_width: int = 64
    """The same, for the 1D U-Net."""
    patch: int = 1
    """The 2D U-Net reads squares of this many residues a side."""
    gate: bool = False
    """Whether the 2D U-Net also predicts which pairs share a domain, and from that whether the chain has several."""
    shortcuts: bool = False
    """Whether the diagonal is added to each row's maximum, and the attention's input to its output.

    Attention over nearly equal values gives every residue their mean, and then a U-Net gets almost no gradient.
    """


class Logits(NamedTuple):
    """The outputs that the losses use. A network without a gate has only `boundary`."""

    boundary: Tensor
    """B x L x 2: not in a boundary, and in one."""
    same_domain: Tensor | None = None
    """B x P x P, for P patches along the chain."""
    multi_domain: Tensor | None = None
    """B."""


def _build_block(dimensions: int, inputs: int, outputs: int) -> nn.Sequential:
    convolution, norm = (nn.Conv1d, nn.BatchNorm1d) if dimensions == 1 else (nn.Conv2d, nn.BatchNorm2d)
    layers = [
        [convolution(width, outputs, 3, padding=1, bias=False), norm(outputs), nn.ReLU()] for width in (inputs, outputs)
    ]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    """A four-level U-Net. The 2D one upsamples bilinearly, and the 1D one by transposed convolution."""

    def __init__(self, dimensions: int, inputs: int, width: int, outputs: int = 1) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(UNET_DEPTH + 1)]
        up_widths = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.down = nn.ModuleList(
            _build_block(dimensions, *pair) for pair in zip([inputs, *widths], widths, strict=False)
        )
        self.pool = nn.MaxPool1d(2) if dimensions == 1 else nn.MaxPool2d(2)
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose1d(wide, wide, 2, stride=2)
            if dimensions == 1
            else nn.Upsample(scale_factor=2, mode="bilinear")
            for wide, _ in up_widths
        )
        self.up = nn.ModuleList(_build_block(dimensions, wide + narrow, narrow) for wide, narrow in up_widths)
        self.out = nn.Conv1d(width, outputs, 1) if dimensions == 1 else nn.Conv2d(width, outputs, 1)

    def forward(self, values: Tensor) -> Tensor:
        """Return the last block's features for `values` (B x channels x L, or x L x L). `out` maps them to outputs."""
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(self.pool(skips[-1]) if skips else values))
        values = skips.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            values = block(torch.cat([enlarge(values), skips.pop()], 1))
        return values


class Gate(nn.Module):
    """Predicts whether a chain is multi-domain, from the 2D U-Net's pooled features. Not in the paper."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.same_domain = nn.Conv2d(width, 1, 1)
        self.layers = nn.Sequential(nn.Linear(width + 2, width), nn.ReLU(), nn.Linear(width, 1))
        self.threshold = 0.0
        """The logit at which the gate's value is 0.5. The export selects it."""

    def forward(self, features: Tensor, in_chain: Tensor, max_logit: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `same_domain` and `multi_domain` logits.

        `features` is B x width x P x P, `in_chain` masks the patches (B x P), and `max_logit` is each chain's highest
        boundary logit.
        """
        patches = in_chain.sum(1, keepdim=True)  # B x 1
        cells = in_chain[:, None, :, None] * in_chain[:, None, None, :]  # B x 1 x P x P
        means = (features * cells).sum((2, 3)) / (patches * patches)  # B x width
        summary = torch.cat([means, max_logit[:, None], (patches / _TYPICAL_LENGTH).log()], 1)
        return self.same_domain(features)[:, 0], self.layers(summary)[:, 0]


class DistDomNetwork(nn.Module):
    """Takes profile (B x L x 73), pairs (B x 1 x L x L) and present (B x L). Gives boundary probabilities."""

    def __init__(self, architecture: DistDomArchitecture) -> None:
        super().__init__()
        self.patch = patch = architecture.patch
        self.shortcuts = architecture.shortcuts
        self.stem = (
            nn.Conv2d(1, patch**2, patch, stride=patch) if patch > 1 and architecture.map_width else nn.Identity()
        )
        self.map_net = UNet(2, patch**2, architecture.map_width, outputs=patch) if architecture.map_width else None
        self.profile_net = UNet(1, PROFILE_WIDTH, architecture.profile_width) if architecture.profile_width else None
        self.gate = Gate(architecture.map_width) if architecture.gate and architecture.map_width else None
        self.classify = nn.Linear(2, 2)
        with torch.no_grad():  # start at the rate of boundary residues, with a positive boundary weight for each head
            self.classify.weight.copy_(torch.tensor([[-0.5, -0.5], [0.5, 0.5]]))
            self.classify.bias.copy_(torch.tensor([1.7, -1.7]))
        self.to(memory_format=torch.channels_last)

    def compute_logits(self, profile: Tensor, pairs: Tensor, present: Tensor) -> Logits:
        """Return the logits for `profile`, `pairs` and `present`. `boundary` is the paper's output, before the gate."""
        in_chain = present[:, :: self.patch]  # B x P
        # An omitted U-Net still references its input, so that every exported graph has the same three inputs.
        from_map, from_profile = pairs[:, 0, 0] * 0, profile[:, :, 0] * 0
        if self.map_net:
            features = self.map_net(self.stem(pairs).contiguous(memory_format=torch.channels_last))
            rows = self.map_net.out(features).float()  # B x patch x P x P: a channel for each row of a patch
            row_maxima = (rows + (in_chain[:, None, None, :] - 1) * _MASK_OFFSET).amax(3)  # B x patch x P
            if self.shortcuts:
                indices = torch.ones_like(in_chain[0]).cumsum(0)
                row_maxima = row_maxima + (rows * (indices[:, None] == indices)).sum(3)
            from_map = row_maxima.transpose(1, 2).flatten(1)
        if self.profile_net:
            from_profile = self.profile_net.out(self.profile_net(profile.transpose(1, 2)))[:, 0].float()
        with torch.autocast(profile.device.type, enabled=False):
            padding_mask = (present - 1) * _MASK_OFFSET  # B x L
            # Each head has one feature, which is its query, key and value alike.
            heads = torch.stack([from_profile, from_map], 1).unsqueeze(3)  # B x 2 x L x 1
            attention = (heads @ heads.transpose(2, 3) + padding_mask[:, None, None, :]).softmax(3)  # B x 2 x L x L
            attended = attention @ heads + heads if self.shortcuts else attention @ heads
            boundary = self.classify(attended[:, :, :, 0].transpose(1, 2))
            if not self.gate:
                return Logits(boundary)
            max_logit = (boundary[:, :, 1] - boundary[:, :, 0] + padding_mask).amax(1)
            return Logits(boundary, *self.gate(features.float(), in_chain, max_logit))

    def predict_ungated(self, profile: Tensor, pairs: Tensor, present: Tensor) -> tuple[Floats, float]:
        """Return one chain's ungated boundary curve and its gate logit, which is infinite without a gate.

        `profile`, `pairs` and `present` are a batch of one.
        """
        logits = self.compute_logits(profile, pairs, present)
        curve = logits.boundary[0, : int(present.sum())].softmax(1)[:, 1]
        return curve.cpu().numpy(), math.inf if logits.multi_domain is None else float(logits.multi_domain)

    def forward(self, profile: Tensor, pairs: Tensor, present: Tensor) -> Tensor:
        """Return boundary probabilities (B x L) for `profile`, `pairs` and `present`, scaled by the gate."""
        logits = self.compute_logits(profile, pairs, present)
        curve = logits.boundary.softmax(2)[:, :, 1]
        if self.gate is None or logits.multi_domain is None:
            return curve
        return curve * (GATE_STEEPNESS * (logits.multi_domain[:, None] - self.gate.threshold)).sigmoid()
