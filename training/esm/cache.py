"""Caches the served ESM-2's output on disk, in shards, so that training can start on a partial cache."""

import json
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import torch

from foldcut.core.arrays import Floats, Ints
from foldcut.core.chain import compute_md5
from foldcut.errors import SetupError
from foldcut.inference.esm.encoder import MAX_WINDOW_LENGTH, READOUT_SUFFIX, Encoder, Readout

from ..dataset import MULTI_DOMAIN_FRACTION, Example
from ..loop import ExportResult
from ..recipe import Recipe
from .network import EsmNetwork

READOUT_FILE = "readout.npz"
QUANTISATION_STEP = 1 / 20  # values are stored as int8 multiples of this
_SHARD_RESIDUES = 30_000


def sort_by_priority(examples: Sequence[Example]) -> list[Example]:
    """Return `examples` with new clusters and superfamilies first, and multi-domain chains as often as in training."""
    cluster_ranks = _count_repeats([(example.cluster, example.is_multi_domain) for example in examples])
    pairs = zip(examples, cluster_ranks, strict=True)
    family_ranks = _count_repeats([(example.superfamilies or example.cluster, rank > 0) for example, rank in pairs])
    ordered = [examples[index] for index in np.lexsort((family_ranks, cluster_ranks))]
    is_multi = [example.is_multi_domain for example in ordered]
    ranks = _count_repeats(is_multi) / np.where(is_multi, MULTI_DOMAIN_FRACTION, 1 - MULTI_DOMAIN_FRACTION)
    return [ordered[index] for index in np.argsort(ranks, kind="stable")]


def _count_repeats(keys: Sequence[Hashable]) -> Ints:
    """Return, for each of `keys`, the number of its earlier occurrences."""
    counters: dict[Hashable, count[int]] = defaultdict(count)
    return np.array([next(counters[key]) for key in keys])


class EsmCache:
    """The shards in `directory`, looked up by sequence. An entry is an embedding, then attention maps if it has any."""

    def __init__(self, directory: Path) -> None:
        if not (directory / READOUT_FILE).exists():
            raise SetupError(f"{directory} is not an ESM-2 cache; `foldcut-train esm` makes one")
        self.directory = directory
        self.readout = Readout.from_bytes((directory / READOUT_FILE).read_bytes())
        self._stored: dict[str, Floats] = {}
        for index in sorted(directory.glob("*.json")):
            shard = np.asarray(np.load(index.with_suffix(".npy"), mmap_mode="r"))
            for key, (start, end) in json.loads(index.read_text()).items():
                if end - start > len(self._stored.get(key, ())):  # an entry with maps replaces one without
                    self._stored[key] = shard[start:end]

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> EsmCache:
        """Return the cache that the `esm_cache` option of `recipe` names."""
        return cls(Path(recipe["esm_cache"]))

    def add_readout(self, exported: ExportResult) -> ExportResult:
        """Return the model `exported` with the readout that serving needs to reproduce the cached values."""
        exported.files[READOUT_SUFFIX] = (self.directory / READOUT_FILE).read_bytes()
        exported.settings["esm"] = self.readout.checkpoint.repository
        return exported

    def __contains__(self, sequence: str) -> bool:
        return compute_md5(sequence) in self._stored

    def get_stored(self, sequence: str) -> dict[str, Floats]:
        """Return the encoder's output for `sequence` as int8 views of its shard, in units of QUANTISATION_STEP."""
        values, length = self._stored[compute_md5(sequence)], len(sequence)
        embedding, pairs = np.split(values, [length * len(self.readout.mean)])
        return {
            "embedding": embedding.reshape(length, -1),
            "pairs": pairs.reshape(len(pairs) // length**2, length, length),
        }

    def get_encoding(self, sequence: str) -> dict[str, Floats]:
        """Return the encoder's output for `sequence`, as floats."""
        return {name: values * np.float32(QUANTISATION_STEP) for name, values in self.get_stored(sequence).items()}

    def filter_cached(self, examples: Iterable[Example], table: Path, *, need_maps: bool = True) -> list[Example]:
        """Return the cached `examples` of `table`, with attention maps if `need_maps`. Raise SetupError if none is."""
        if cached := [example for example in examples if self._has_entry(example.sequence, need_maps)]:
            return cached
        contents = "attention maps" if need_maps else "embeddings"
        raise SetupError(f"{self.directory} holds no {contents} for {table}; add them with `foldcut-train esm`")

    def extend(self, sequences: Iterable[str], encoder: Encoder | EsmNetwork, *, with_maps: bool = True) -> None:
        """Add the missing `sequences` with `encoder`, and their attention maps if `with_maps`.

        It is safe to interrupt, and to run in several processes on different sequences.
        """
        missing = [
            sequence
            for sequence in dict.fromkeys(sequences)
            if len(sequence) <= MAX_WINDOW_LENGTH and not self._has_entry(sequence, with_maps)
        ]
        shard_numbers = np.cumsum([len(sequence) for sequence in missing]) // _SHARD_RESIDUES
        names = ("embedding", "pairs") if with_maps else ("embedding",)
        for number in np.unique(shard_numbers):
            members = np.flatnonzero(shard_numbers == number)
            self._write_shard([missing[index] for index in members], encoder, names)
            print(f"cached {members[-1] + 1}/{len(missing)} sequences", file=sys.stderr, flush=True)

    def _has_entry(self, sequence: str, need_maps: bool) -> bool:
        return sequence in self and (not need_maps or len(self.get_stored(sequence)["pairs"]) > 0)

    def _write_shard(self, sequences: list[str], encoder: Encoder | EsmNetwork, names: Sequence[str]) -> None:
        spans, parts, end = {}, [], 0
        for index, encoding in encoder.encode(sequences):
            values = torch.cat([torch.as_tensor(encoding[name]).ravel() for name in names])
            parts.append((values / QUANTISATION_STEP).round().clip(-127, 127).to(torch.int8))
            spans[compute_md5(sequences[index])] = end, (end := end + len(values))
        stem = self.directory / compute_md5("".join([*names, *sequences]))
        np.save(stem.with_suffix(".npy"), torch.cat(parts).numpy(force=True))
        stem.with_suffix(".partial").write_text(json.dumps(spans))
        stem.with_suffix(".partial").replace(stem.with_suffix(".json"))
