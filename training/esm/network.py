"""ESM-2 with a readout, in torch. It fills the cache on a GPU, where it can quantise the maps before copying them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from foldcut.core.arrays import round_up
from foldcut.inference.esm.encoder import PAD_TOKEN, Readout, tokenize_batch
from foldcut.inference.esm.graph import TOKEN_DROPOUT_SCALE
from foldcut.inference.esm.weights import fetch_verified_weights

_LENGTH_MULTIPLE = 8  # tensor cores and the fused attention kernels need aligned rows
_RESIDUES_PER_BATCH = 2**15
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _group_by_length(sequences: Iterable[str], residue_count: int) -> list[list[str]]:
    """Return `sequences` sorted by length, in batches that hold at most `residue_count` residues with padding."""
    batches: list[list[str]] = []
    for sequence in sorted(sequences, key=len):
        if not batches or (len(batches[-1]) + 1) * len(sequence) > residue_count:
            batches.append([])
        batches[-1].append(sequence)
    return batches


class EsmLayer(nn.Module):
    """The transformer layer with `index` in the checkpoint's `weights`, and the heads of it that `readout` uses."""

    def __init__(self, weights: dict[str, Tensor], index: int, readout: Readout) -> None:
        super().__init__()
        prefix = f"esm.encoder.layer.{index}"
        self.projections = nn.ModuleList(
            _load_linear(weights, f"{prefix}.attention.self.{name}") for name in ("query", "key", "value")
        )
        self.attention_norm = _load_layer_norm(weights, f"{prefix}.attention.LayerNorm")
        self.attention_output = _load_linear(weights, f"{prefix}.attention.output.dense")
        self.feed_forward = nn.Sequential(
            _load_layer_norm(weights, f"{prefix}.LayerNorm"),
            _load_linear(weights, f"{prefix}.intermediate.dense"),
            nn.GELU(),
            _load_linear(weights, f"{prefix}.output.dense"),
        )
        self.head_count = readout.head_mask.shape[1]
        self.used_heads = nn.Buffer(torch.from_numpy(readout.head_mask[index].nonzero()[0]))

    def forward(self, state: Tensor, rotation: tuple[Tensor, Tensor], padding_bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new `state`, and the attention (B x used heads x S x S) of the heads that the readout uses."""
        normed = self.attention_norm(state)
        queries, keys, values = (
            linear(normed).unflatten(2, (self.head_count, -1)).transpose(1, 2) for linear in self.projections
        )
        queries, keys = _rotate(queries, *rotation), _rotate(keys, *rotation)
        attended = functional.scaled_dot_product_attention(queries, keys, values, padding_bias)
        logits = queries[:, self.used_heads] @ keys[:, self.used_heads].mT * keys.shape[3] ** -0.5
        state = state + self.attention_output(attended.transpose(1, 2).flatten(2))
        state = state + self.feed_forward(state)
        return state, (logits + padding_bias).softmax(-1, dtype=torch.float32)


class EsmNetwork(nn.Module):
    """The ESM-2 of `readout`, with its weights from `directory` or else from Hugging Face."""

    def __init__(self, readout: Readout, directory: Path | None) -> None:
        super().__init__()
        weights = load_file(fetch_verified_weights(readout.checkpoint, directory))
        self.layers = nn.ModuleList(EsmLayer(weights, index, readout) for index in range(len(readout.mixes)))
        self.final_norm = _load_layer_norm(weights, "esm.encoder.emb_layer_norm_after")
        self.token_table = nn.Buffer(weights["esm.embeddings.word_embeddings.weight"] * TOKEN_DROPOUT_SCALE)
        self.frequencies = nn.Buffer(weights["esm.encoder.layer.0.attention.self.rotary_embeddings.inv_freq"])
        self.mixes = nn.Buffer(torch.tensor(readout.selected_mixes))
        self.mean, self.scale = nn.Buffer(torch.tensor(readout.mean)), nn.Buffer(torch.tensor(readout.scale))

    def forward(self, sequences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return what `Encoder.encode` does for `sequences`, padded with zeros: B x L x width and B x K x L x L."""
        device, size = self.mean.device, round_up(max(map(len, sequences)) + 2, _LENGTH_MULTIPLE)
        inputs = tokenize_batch(sequences, size)
        tokens, is_residue = (torch.from_numpy(inputs[name]).to(device) for name in ("tokens", "is_residue"))
        angles = torch.outer(torch.arange(size, device=device), self.frequencies).repeat(1, 2)
        padding_bias = (tokens == PAD_TOKEN)[:, None, None] * -1e4
        state, attention = self.token_table[tokens], []
        # bfloat16 is too coarse for the attention's logits, and cuDNN would compile a kernel for each length.
        with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"), sdpa_kernel(_ATTENTION_BACKENDS):
            for layer in self.layers:
                state, maps = layer(state, (angles.cos(), angles.sin()), padding_bias)
                attention.append(maps)
        embedding = (self.final_norm(state) - self.mean) / self.scale * is_residue.unsqueeze(2)
        pair_mask = is_residue[:, None, :, None] * is_residue[:, None, None, :]
        pairs = self._mix_heads(torch.cat(attention, 1), is_residue).asinh() * pair_mask
        return embedding[:, 1:], pairs[:, :, 1:, 1:]

    @torch.no_grad()
    def encode(self, sequences: Sequence[str]) -> Iterator[tuple[int, dict[str, Tensor]]]:
        """Yield what `Encoder.encode` does for the distinct `sequences`, as tensors on the network's device."""
        indices = {sequence: index for index, sequence in enumerate(sequences)}
        for batch in _group_by_length(sequences, _RESIDUES_PER_BATCH):
            for sequence, embedding, pairs in zip(batch, *self(batch), strict=True):
                residues = slice(len(sequence))
                yield indices[sequence], {"embedding": embedding[residues], "pairs": pairs[:, residues, residues]}

    def _mix_heads(self, attention: Tensor, is_residue: Tensor) -> Tensor:
        """Return the K symmetric sums of the used heads' `attention`, with the average product correction."""
        rows = is_residue[:, None, None, :]
        margins = ((attention @ rows.mT).mT + rows @ attention).transpose(1, 2) * rows  # B x 1 x heads x S
        weighted = margins * self.mixes.unsqueeze(2) / margins.sum(3, keepdim=True)
        summed = torch.bmm(self.mixes.expand(len(attention), -1, -1), attention.flatten(2))
        summed = torch.unflatten(summed, 2, attention.shape[2:])
        return summed + summed.mT - weighted.mT @ margins


def _load_parameters(layer: nn.Module, weights: dict[str, Tensor], name: str) -> nn.Module:
    layer.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")}, assign=True)
    return layer


def _load_linear(weights: dict[str, Tensor], name: str) -> nn.Module:
    output_count, input_count = weights[f"{name}.weight"].shape
    return _load_parameters(nn.Linear(input_count, output_count, device="meta"), weights, name)


def _load_layer_norm(weights: dict[str, Tensor], name: str) -> nn.Module:
    return _load_parameters(nn.LayerNorm(len(weights[f"{name}.weight"])), weights, name)


def _rotate(values: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Apply the rotary position embedding to `values` (B x heads x S x head width)."""
    first, second = values.chunk(2, dim=3)
    return values * cosines.to(values.dtype) + torch.cat([-second, first], 3) * sines.to(values.dtype)
