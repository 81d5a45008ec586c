"""The pair U-Net with attention: from residue and pair features to same-domain logits.

Domains are tens of residues wide, so the map is processed at a quarter and an eighth of its size.
The map has no normalisation layers and keeps its channels first: ONNX Runtime then fuses each
convolution with the activation or sum that follows it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from foldcut.methods.pairnet.decoding import RESIDUES_PER_TOKEN

_HEADS, _MAPS_PER_HEAD, _TOKEN_VALUES = 4, 3, 8
_OUTER_MAPS_PER_HEAD, _OUTER_RANK = 5, 4
_READOUT_RANK = 16
_OFFSET_SCALES = (0.5, 1.5, 3, 6, 12, 24, 48, 96)  # in tokens


@dataclass(frozen=True)
class NetworkSize:
    """The widths and the depth of a pair network."""

    residue_width: int = 32
    token_width: int = 48
    fine_width: int = 16
    coarse_width: int = 32
    coarse_blocks: int = 5
    bare_blocks: int = 0
    """This many of the coarse blocks, from the first, have no local mix. It is a third of a block's cost."""
    fine_heads: int = _HEADS
    """The last block's attention heads. With 0 there is no last block, and the fine map is only read out."""
    bare_last: bool = False
    """Whether the last block, which works on the finer map, has no local mix either."""
    bare_stem: bool = False
    """Whether the fine map gets only the pair features. The tokens and their offsets then enter at the coarse map."""
    dropout: float = 0.1

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> NetworkSize:
        """Return the size of the network that has `weights`, whose names start with `network.`."""
        blocks = sum(name.endswith(".read.bias") for name in weights if ".middle." in name)
        mixes = sum(name.endswith(".local.layers.0.bias") for name in weights if ".middle." in name)
        residue, token, fine, coarse = (
            len(weights[f"network.{layer}.bias"]) for layer in ("embed", "tokens_down", "up", "down")
        )
        fine_heads = len(weights.get("network.last.values.bias", ())) // _TOKEN_VALUES
        bare_last, bare_stem = (f"network.{mix}.layers.0.bias" not in weights for mix in ("last.local", "first"))
        return cls(residue, token, fine, coarse, blocks, blocks - mixes, fine_heads, bare_last, bare_stem)


def build_attention_scales(filter_count: int) -> Tensor:
    """Return a factor for each of a block's `filter_count` input filters, so that its attention starts out sharp."""
    factors = torch.ones(filter_count, 1, 1, 1)
    factors[: filter_count // (1 + _MAPS_PER_HEAD)] = 3
    return factors


def _zero_parameters(layer: nn.Conv1d | nn.Conv2d | nn.Linear) -> nn.Module:
    """Return `layer` zeroed. Its residual block starts as the identity, which replaces normalisation."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _apply_mask(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values * mask


class PaddingMasks:
    """The masks of a padded batch, from `tokens` (B x T), which is 0 on padding and None for unpadded input."""

    def __init__(self, tokens: Tensor | None) -> None:
        self.pairs = None if tokens is None else tokens[:, None, :, None] * tokens[:, None, None, :]
        self.attention_bias = None if tokens is None else (tokens[:, None, None, :] - 1) * 1e4


class LocalMix(nn.Module):
    """A depthwise convolution over the map, and then two layers at each cell."""

    def __init__(self, width: int) -> None:
        super().__init__()
        depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.layers = nn.Sequential(
            depthwise,
            nn.Conv2d(width, 2 * width, 1),
            nn.ReLU(),
            _zero_parameters(nn.Conv2d(2 * width, width, 1)),
        )
        with torch.no_grad():
            depthwise.weight[:, 0, 1, 1] += 1

    def forward(self, pairs: Tensor, masks: PaddingMasks) -> Tensor:
        return torch.add(pairs, self.layers(_apply_mask(pairs, masks.pairs)))


class OuterMaps(nn.Module):
    """Low-rank maps from the tokens: they carry a token's state to its row and its column."""

    def __init__(self, token_width: int, maps: int) -> None:
        super().__init__()
        self.maps = maps
        self.project = nn.Linear(token_width, 2 * maps * _OUTER_RANK)
        nn.init.normal_(self.project.bias, std=0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        factors = self.project(tokens).transpose(1, 2).unflatten(1, (2 * self.maps, _OUTER_RANK))
        rows, columns = factors.split(self.maps, dim=1)
        return torch.matmul(rows.transpose(2, 3), columns)


class Block(nn.Module):
    """Attention over the map, then a local mix.

    Each head's row softmax W estimates every token's domain. W A W' sums a map A between two
    tokens' domains, which makes "same domain" transitive and measures their interface.
    """

    def __init__(self, width: int, token_width: int, dropout: float, heads: int, *, bare: bool = False) -> None:
        super().__init__()
        self.heads = heads
        maps, outer_maps = heads * _MAPS_PER_HEAD, heads * _OUTER_MAPS_PER_HEAD
        self.read = nn.Conv2d(width, heads + maps, 1)
        self.values = nn.Linear(token_width, heads * _TOKEN_VALUES)
        self.think = nn.Sequential(
            nn.Linear(token_width + maps + heads + heads * _TOKEN_VALUES, 2 * token_width),
            nn.ReLU(),
            nn.Dropout(dropout),
            _zero_parameters(nn.Linear(2 * token_width, token_width)),
        )
        self.norm, self.outer_norm = nn.LayerNorm(token_width), nn.LayerNorm(token_width)
        self.outer = OuterMaps(token_width, outer_maps)
        self.write = _zero_parameters(nn.Conv2d(maps + outer_maps, width, 1))
        self.local = None if bare else LocalMix(width)
        self.register_buffer("sharpness", build_attention_scales(heads + maps), persistent=False)
        self.sharpness: Tensor

    def forward(self, pairs: Tensor, tokens: Tensor, masks: PaddingMasks) -> tuple[Tensor, Tensor]:
        read = functional.conv2d(pairs, self.read.weight * self.sharpness, self.read.bias)
        logits, maps = torch.split(read.contiguous(), [self.heads, self.heads * _MAPS_PER_HEAD], dim=1)
        weights = (logits if masks.attention_bias is None else logits + masks.attention_bias).softmax(-1)
        maps, by_head = torch.unflatten(maps, 1, (self.heads, _MAPS_PER_HEAD)), weights.unsqueeze(2)
        between_domains = (by_head @ maps @ by_head.transpose(3, 4)).flatten(1, 2)

        row_sums = (by_head * maps).sum(-1).flatten(1, 2)
        log_domain_size = -weights.square().sum(-1).log()
        normed = self.norm(tokens)
        values = self.values(normed).unflatten(2, (self.heads, _TOKEN_VALUES)).transpose(1, 2)
        attended = (weights @ values).transpose(1, 2).flatten(2)
        summaries = torch.cat([torch.cat([row_sums, log_domain_size], 1).transpose(1, 2), attended], 2)
        tokens = tokens + self.think(torch.cat([normed, summaries], 2))

        pairs = pairs + self.write(torch.cat([between_domains, self.outer(self.outer_norm(tokens))], 1))
        return pairs if self.local is None else self.local(pairs, masks), tokens


class PairNetwork(nn.Module):
    """Takes residues (B x L x F), pairs (B x P x L x L) and `present` (B x L), with L a multiple of 8.

    Returns the logits of foldcut.methods.pairnet.decoding.PairMaps: same (B x L x L/4), and inside and boundary
    (B x 2 x L). With `padded`, a chain's logits do not depend on how far it is padded.
    """

    def __init__(self, residue_inputs: int, pair_inputs: int, size: NetworkSize) -> None:
        super().__init__()
        residue, token, fine, coarse = size.residue_width, size.token_width, size.fine_width, size.coarse_width
        self.embed = nn.Linear(residue_inputs, residue)
        self.residue_track = nn.ModuleList(nn.Conv1d(residue, residue, 3, padding=d, dilation=d) for d in (1, 3))
        self.to_tokens = nn.Sequential(nn.Linear(RESIDUES_PER_TOKEN * residue, token), nn.LayerNorm(token))

        self.patches = nn.Conv2d(pair_inputs, fine, RESIDUES_PER_TOKEN, stride=RESIDUES_PER_TOKEN)
        self.outer = OuterMaps(token, 16 - len(_OFFSET_SCALES))
        self.stem = nn.Conv2d(16, coarse if size.bare_stem else fine, 1)
        self.first = None if size.bare_stem else LocalMix(fine)

        self.down = nn.Conv2d(fine, coarse, 2, stride=2)
        self.tokens_down = nn.Linear(2 * token, token)
        self.middle = nn.ModuleList(
            Block(coarse, token, size.dropout, _HEADS, bare=index < size.bare_blocks)
            for index in range(size.coarse_blocks)
        )
        self.up = nn.Conv2d(coarse, fine, 1)
        self.tokens_up = nn.Linear(token, 2 * token)
        self.last = Block(fine, token, size.dropout, size.fine_heads, bare=size.bare_last) if size.fine_heads else None
        if self.last is None:
            self.residue_factors = nn.Conv1d(residue, _READOUT_RANK, 1)
            self.token_factors = _zero_parameters(nn.Linear(token, _READOUT_RANK))

        self.same = nn.Conv2d(fine, RESIDUES_PER_TOKEN, 1)
        self.to_residues = nn.Linear(token, RESIDUES_PER_TOKEN * residue)
        self.residue_mix = nn.Conv1d(residue, residue, 3, padding=2, dilation=2)
        self.residue_out = nn.Conv1d(residue, 2, 5, padding=2)
        self.register_buffer("offset_rates", -1 / torch.tensor(_OFFSET_SCALES)[:, None, None], persistent=False)
        self.offset_rates: Tensor

    def forward(self, residues: Tensor, pairs: Tensor, present: Tensor, padded: bool) -> tuple[Tensor, Tensor]:
        batch = residues.shape[0]
        coarse_present = present.reshape(batch, -1, 2 * RESIDUES_PER_TOKEN).amax(2) if padded else None
        coarse = PaddingMasks(coarse_present)
        fine = PaddingMasks(
            None if coarse_present is None else torch.stack([coarse_present, coarse_present], 2).flatten(1)
        )
        present = present.unsqueeze(1)

        track = self.embed(residues).transpose(1, 2) * present
        for convolution in self.residue_track:
            track = (track + convolution(track).relu()) * present
        tokens = self.to_tokens(track.transpose(1, 2).reshape(batch, -1, RESIDUES_PER_TOKEN * self.embed.out_features))

        width = self.tokens_down.out_features
        low_tokens = self.tokens_down(tokens.reshape(batch, -1, 2 * width))
        if self.first is None:
            skip = self.patches(pairs).relu()
            low = self.down(skip) + self._build_token_maps(low_tokens, stride=2)
        else:
            skip = self.first(self.patches(pairs) + self._build_token_maps(tokens, stride=1), fine)
            low = self.down(skip)
        for block in self.middle:
            low, low_tokens = block(low, low_tokens, coarse)
        high = skip + functional.interpolate(self.up(low), scale_factor=2.0)
        tokens = tokens + self.tokens_up(low_tokens).reshape(batch, -1, width)
        high, tokens = (high.relu(), tokens) if self.last is None else self.last(high, tokens, fine)

        same = self.same(high).transpose(1, 2).flatten(1, 2)
        track = track + self.to_residues(tokens).reshape(batch, -1, self.embed.out_features).transpose(1, 2)
        track = self.residue_mix(track * present).relu() * present
        if self.last is None:  # a low-rank term locates each boundary at residue resolution
            same = same + self.residue_factors(track).transpose(1, 2) @ self.token_factors(tokens).transpose(1, 2)
        return same, self.residue_out(track)

    def _build_token_maps(self, tokens: Tensor, stride: int) -> Tensor:
        """Return pair features from `tokens` and from their offsets along the chain, `stride` fine tokens apart."""
        positions = torch.full_like(tokens[:, :, 0], stride, dtype=torch.float32).cumsum(1)
        offsets = ((positions[:, None, :, None] - positions[:, None, None, :]).abs() * self.offset_rates).exp()
        return self.stem.forward(torch.cat([offsets, self.outer(tokens)], 1))
