"""The two small heads on ESM-2 that replace a profile search and a distance predictor."""

import torch
from torch import Tensor, nn

from foldcut.features.columns import UNKNOWN
from foldcut.features.estimate import FAR_DISTANCE

_PATCH = 4  # residues
_OFFSET_SCALES = (0.5, 1.5, 4.0, 16.0)  # patches
_DILATIONS = (1, 2, 4, 1)


class ProfileHead(nn.Module):
    """Predicts each residue's 20 log-odds from its embedding and amino acid."""

    def __init__(self, embedding_width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(embedding_width + UNKNOWN + 1, 256), nn.GELU(), nn.Linear(256, UNKNOWN))

    def forward(self, residues: Tensor) -> Tensor:
        """Return log-odds (L x 20) for `residues` (L x (embedding width + 21))."""
        return torch.mul(self.layers(residues), 2)


class DistanceHead(nn.Module):
    """Predicts distances from ESM-2's mixed attention maps. Patches lower the cost and widen the receptive field."""

    def __init__(self, mixes: int, width: int = 32) -> None:
        super().__init__()
        self.stem = nn.Conv2d(mixes, width, _PATCH, stride=_PATCH, padding=_PATCH)
        self.from_offsets = nn.Conv2d(len(_OFFSET_SCALES), width, 1, bias=False)
        self.layers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in _DILATIONS)
        self.out = nn.ConvTranspose2d(width, 1, _PATCH, stride=_PATCH)
        self.register_buffer("offset_rates", -1 / torch.tensor(_OFFSET_SCALES)[:, None, None], persistent=False)
        self.offset_rates: Tensor

    def forward(self, pairs: Tensor) -> Tensor:
        """Return distances (B x L x L, angstroms) for the attention maps `pairs` (B x mixes x L x L)."""
        patches = self.stem(pairs)  # B x width x P x P, where the padding makes the patches cover any L
        indices = torch.ones_like(patches[:, :1, 0], dtype=torch.float32).cumsum(2)  # B x 1 x P
        offsets = (indices.unsqueeze(3) - indices.unsqueeze(2)).abs()  # B x 1 x P x P
        hidden = (patches + self.from_offsets(3 * (offsets * self.offset_rates).exp())).relu()
        for layer in self.layers:
            hidden = hidden + layer(hidden).relu()
        chain = slice(_PATCH, _PATCH + pairs.shape[2])
        asymmetric: Tensor = self.out(hidden)[:, 0, chain, chain].float()
        return FAR_DISTANCE * 0.75 + 2 * (asymmetric + asymmetric.transpose(1, 2))


class HeadsNetwork(nn.Module):
    """Both heads, which are trained together and exported separately."""

    def __init__(self, embedding_width: int, mixes: int) -> None:
        super().__init__()
        self.profile, self.distances = ProfileHead(embedding_width), DistanceHead(mixes)
