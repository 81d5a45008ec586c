"""The two networks that embed a domain: one from its structure, and one from ESM-2's output.

Both return a unit vector for each residue, to align domains by, and one for the whole domain, to select the domains to
align. In training, several domains are packed end to end: `members` (domains x L) marks each domain's rows.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from foldcut.annotate.superfamily.geometry import UNKNOWN_RESIDUE

STATE_WIDTH, EMBEDDING_WIDTH = 32, 128
DILATIONS = (1, 2, 4, 3)

_WIDTH, _MESSAGE_WIDTH, _EDGE_WIDTH, _POOLED_WIDTH = 96, 64, 32, 384
_SEQUENCE_DROPOUT = 0.1
_LOCAL_INPUTS = 24
_DISTANCE_CENTRES = (4.5, 5.5, 6.5, 8.0, 10.0, 12.5, 16.0)
_OFFSET_SCALES = (3.0, 6.0, 15.0, 50.0)


class ChainMix(nn.Module):
    """A dilated convolution along the chain, which also takes in a message for each residue."""

    def __init__(self, width: int, message_width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.layers = nn.Sequential(
            nn.Linear(3 * width + message_width, 2 * width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(2 * width, width)
        )

    def forward(self, normed: Tensor, *messages: Tensor) -> Tensor:
        padded = functional.pad(normed, (0, 0, self.dilation, self.dilation))
        inputs = [padded[: -2 * self.dilation], normed, padded[2 * self.dilation :], *messages]
        return torch.mul(self.layers(torch.cat(inputs, 1)), 0.5)


class GraphLayer(nn.Module):
    """Message passing from each residue's spatial neighbours, followed by a convolution along the chain."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.listener, self.speaker = nn.Linear(_WIDTH, _MESSAGE_WIDTH), nn.Linear(_WIDTH, _MESSAGE_WIDTH, bias=False)
        self.edge = nn.Linear(_EDGE_WIDTH, _MESSAGE_WIDTH, bias=False)
        self.mix = ChainMix(_WIDTH, _MESSAGE_WIDTH, dilation, dropout=0.0)

    def forward(self, track: Tensor, neighbours: Tensor, edges: Tensor, present: Tensor) -> Tensor:
        normed = (self.norm(track) * present).to(edges.dtype)
        sent = self.speaker(normed).index_select(0, neighbours.flatten()).reshape(-1, edges.shape[1], _MESSAGE_WIDTH)
        messages = (self.edge(edges) + sent + self.listener(normed).unsqueeze(1)).relu()  # L x 16 x width
        return torch.add(track, self.mix(normed, messages.sum(1) / 6))


class Outputs(nn.Module):
    """Projects residue features to residue states, and pools them into each domain's embedding."""

    def __init__(self, width: int, pooled_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.features = nn.Linear(width, pooled_width)
        self.state = nn.Linear(width + pooled_width, STATE_WIDTH)
        self.embed = nn.Sequential(nn.Dropout(0.1), nn.Linear(pooled_width + 1, EMBEDDING_WIDTH))

    def forward(self, track: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.norm(track)
        features = self.features(normed).relu()
        states = self.state(torch.cat([normed.to(features.dtype), features], 1))
        lengths = members.sum(1, keepdim=True)
        # The root of a mean lets a motif of a few residues count beside features that the whole domain has.
        pooled = ((members @ features.square()).float() / lengths + 1e-3).sqrt()
        embeddings = self.embed(torch.cat([pooled, lengths.log() - 5], 1))
        return functional.normalize(states.float(), dim=1), functional.normalize(embeddings.float(), dim=1)


class StructureEmbedder(nn.Module):
    """Takes the arrays of a DomainGraph. Returns states (L x 32) and embeddings (domains x 128)."""

    def __init__(self) -> None:
        super().__init__()
        self.letter = nn.Embedding(UNKNOWN_RESIDUE + 1, _WIDTH)
        nn.init.normal_(self.letter.weight, std=0.3)
        self.local = nn.Sequential(nn.Linear(_LOCAL_INPUTS, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH))
        self.edge = nn.Linear(len(_DISTANCE_CENTRES) + len(_OFFSET_SCALES) + 1 + 12, _EDGE_WIDTH)
        self.layers = nn.ModuleList(GraphLayer(dilation) for dilation in DILATIONS)
        self.outputs = Outputs(_WIDTH, _POOLED_WIDTH)

    def forward(
        self, letters: Tensor, local: Tensor, neighbours: Tensor, edges: Tensor, members: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        members = torch.ones_like(local[None, :, 0]) if members is None else members
        distances, offsets, directions = torch.split(edges, [1, 1, 12], dim=2)
        proximities = (torch.tensor(_DISTANCE_CENTRES, device=edges.device) - distances).clamp(-1.5, 1.5)
        separations = (offsets / torch.tensor(_OFFSET_SCALES, device=edges.device)).clamp(-2, 2)
        edge_features = torch.cat([proximities, separations, (offsets.abs() / 4).clamp(max=3) - 2, 2 * directions], 2)
        edges = 2 * self.edge(edge_features).relu()

        track = self.letter(letters) + 2 * self.local(local)
        present = members.sum(0).unsqueeze(1)
        for layer in self.layers:
            track = layer(track, neighbours, edges, present)
        return self.outputs.forward(track, members)


class SequenceEmbedder(nn.Module):
    """Takes ESM-2's standardised last layer (L x width), and predicts StructureEmbedder's outputs."""

    def __init__(self, esm_width: int, width: int, pooled_width: int) -> None:
        super().__init__()
        self.project = nn.Linear(esm_width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in DILATIONS[::2])
        self.layers = nn.ModuleList(ChainMix(width, 0, dilation, _SEQUENCE_DROPOUT) for dilation in DILATIONS[::2])
        self.outputs = Outputs(width, pooled_width)

    def forward(self, residues: Tensor, members: Tensor | None = None) -> tuple[Tensor, Tensor]:
        members = torch.ones_like(residues[None, :, 0]) if members is None else members
        present = members.sum(0).unsqueeze(1)
        track = self.project(residues)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            track = track + layer(norm(track) * present)
        return self.outputs.forward(track, members)
