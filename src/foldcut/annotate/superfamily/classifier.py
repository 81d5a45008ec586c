"""Assigns each domain its superfamily, from its coordinates or from ESM-2's output."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foldcut.annotate.measures import set_domain_fields
from foldcut.core.arrays import Floats, Ints
from foldcut.core.chain import Chain
from foldcut.core.config import RuntimeConfig
from foldcut.core.domains import Domain, Segmentation
from foldcut.errors import SetupError
from foldcut.inference.cards import LIBRARY_FILE, ModelCard, compute_sha256, get_export_times, load_card
from foldcut.inference.device import resolve_device
from foldcut.inference.esm.encoder import MAX_WINDOW_LENGTH, Encoder, Readout
from foldcut.inference.sessions import open_session

from .cath import get_aliases, get_superfamily_name
from .copies import find_copy_sequences
from .geometry import build_domain_graph, encode_residues
from .library import ReferenceLibrary, open_library, open_model_library
from .search import EmbeddedDomain, SearchSettings, SuperfamilyHit, find_best_hits

if TYPE_CHECKING:
    from .homologs import HomologIndex

FAST_GRAPH_SUFFIX = ".fast.onnx"
STATE_SCALE = 127
"""`Domain.residue_states` holds unit vectors times this."""


class ClassificationQuery(NamedTuple):
    """One chain whose domains are to be classified."""

    chain: Chain
    segmentation: Segmentation
    by_structure: bool
    """Whether to embed the domains from their coordinates, and not from their sequence."""
    esm_states: Floats | None = None
    """The whole chain's (L x width), if the method computed them."""


class Embedder:
    """The structure network or the sequence network of `card`, on the CPU, with its search settings."""

    def __init__(self, card: ModelCard) -> None:
        suffix = FAST_GRAPH_SUFFIX if card.name + FAST_GRAPH_SUFFIX in card.files else ".onnx"
        self._session = open_session(card.read(suffix), "cpu")
        self.settings = SearchSettings(**card.settings["search"])

    def embed(self, **inputs: Floats | Ints) -> EmbeddedDomain:
        """Return the network's output for one domain's `inputs`, which are keyed by ONNX input name."""
        states, embeddings = self._session.run(None, inputs)
        return states, embeddings[0]

    def embed_structure(self, sequence: str, coordinates: Floats) -> EmbeddedDomain:
        """Return the structure network's output for a domain's `sequence` and C-alpha `coordinates` (L x 3)."""
        return self.embed(**build_domain_graph(encode_residues(sequence), coordinates)._asdict())


class SuperfamilyClassifier:
    """The two networks and the reference library that `runtime` selects. Each network loads on first use."""

    def __init__(self, runtime: RuntimeConfig) -> None:
        self._runtime, self._card = runtime, load_card("namer", runtime.model_dir)
        self.library = _load_library(self._card, runtime.library)
        self.library_id = get_library_id(runtime)

    def classify_chains(self, queries: Sequence[ClassificationQuery]) -> list[Segmentation]:
        """Return the segmentation of each of `queries`, with its domains classified in one search per network."""
        classified: dict[bool, Iterator[Domain]] = {
            by_structure: self._classify_domains([query for query in queries if query.by_structure == by_structure])
            for by_structure in (True, False)
        }
        return [
            replace(
                query.segmentation,
                domains=tuple(next(classified[query.by_structure]) for _ in query.segmentation.domains),
                library=self.library_id,
            )
            for query in queries
        ]

    def _classify_domains(self, queries: Sequence[ClassificationQuery]) -> Iterator[Domain]:
        """Yield the domains of `queries`, which all use the same network."""
        if queries[0].by_structure:
            embedder, embed_domains = self._structure_embedder, self._embed_structures
        else:
            embedder, embed_domains = self._sequence_embedder, self._embed_sequences
        domains = [domain for query in queries for domain in query.segmentation.domains]
        outputs = [output for query in queries for output in embed_domains(query)]
        hits = find_best_hits(outputs, self.library, embedder.settings)
        if not queries[0].by_structure and self.library.sequences is not None:
            hits = self._replace_weak_hits(queries, hits, embedder.settings)
        for domain, output, hit in zip(domains, outputs, hits, strict=True):
            yield _set_hit_fields(domain, output, hit, embedder.settings)

    def _replace_weak_hits(
        self, queries: Sequence[ClassificationQuery], hits: Iterator[SuperfamilyHit], settings: SearchSettings
    ) -> Iterator[SuperfamilyHit]:
        """Yield `hits`, with the domain's close homolog, if it has one, in place of each that is too improbable."""
        for chain, segmentation, *_ in queries:
            domains = segmentation.domains
            for domain, copy_sequence in zip(domains, find_copy_sequences(chain, domains), strict=True):
                hit = next(hits)
                if hit.probability < min(settings.threshold, settings.homolog_probability):
                    hit = self._homolog_index.find_hit(copy_sequence or domain.sequence_in(chain), settings) or hit
                yield hit

    def _embed_structures(self, query: ClassificationQuery) -> Iterator[EmbeddedDomain]:
        coordinates = np.asarray(query.chain.coordinates)
        for domain in query.segmentation.domains:
            window = _get_window(len(domain))
            sequence = domain.sequence_in(query.chain)[window]
            yield self._structure_embedder.embed_structure(sequence, coordinates[domain.residues[window]])

    def _embed_sequences(self, query: ClassificationQuery) -> Iterator[EmbeddedDomain]:
        @functools.cache
        def embed_isolated(sequence: str) -> EmbeddedDomain:
            ((_, encoding),) = self._encoder.encode([sequence[_get_window(len(sequence))]])
            return self._sequence_embedder.embed(residues=encoding["embedding"])

        chain, domains = query.chain, query.segmentation.domains
        for domain, copy_sequence in zip(domains, find_copy_sequences(chain, domains), strict=True):
            if copy_sequence or query.esm_states is None or not self._shares_esm_with_seqnet:
                yield embed_isolated(copy_sequence or domain.sequence_in(chain))
            else:
                positions = domain.residues[_get_window(len(domain))]
                yield self._sequence_embedder.embed(residues=query.esm_states[positions])

    @cached_property
    def _structure_embedder(self) -> Embedder:
        return Embedder(self._card)

    @cached_property
    def _homolog_index(self) -> HomologIndex:
        from .homologs import HomologIndex  # Biopython is slow to import.

        return HomologIndex(self.library)

    @cached_property
    def _sequence_card(self) -> ModelCard:
        card = load_card("seqnamer", self._runtime.model_dir)
        if card.settings["network"] != self.library.network:
            raise SetupError(f"{card.label} was trained for another namer than {self._card.label}; train it again")
        return card

    @cached_property
    def _sequence_embedder(self) -> Embedder:
        return Embedder(self._sequence_card)

    @cached_property
    def _shares_esm_with_seqnet(self) -> bool:
        """Whether seqnet's ESM-2 states can be reused. A user's seqnet may use another size of ESM-2."""
        readout = Readout.from_card(self._sequence_card)
        seqnet_readout = Readout.from_card(load_card("seqnet", self._runtime.model_dir))
        return readout.checkpoint == seqnet_readout.checkpoint and np.array_equal(readout.mean, seqnet_readout.mean)

    @cached_property
    def _encoder(self) -> Encoder:
        device = resolve_device(self._runtime.device)
        return Encoder(
            Readout.from_card(self._sequence_card), replace(self._runtime, device=device, padded=device == "cuda")
        )


def load_classifier(runtime: RuntimeConfig) -> SuperfamilyClassifier:
    """Return the classifier for `runtime`, which is cached until its models or its library are written again."""
    path = runtime.library and runtime.library / LIBRARY_FILE
    build_time = path.stat().st_mtime_ns if path and path.exists() else 0
    return _load_cached(runtime, get_export_times(runtime.model_dir), build_time)


def get_library_id(runtime: RuntimeConfig) -> str:
    """Return an id for the reference library of `runtime`, such as `cath-4.4-s40-1a2b3c4d` or `custom-1a2b3c4d`.

    Its digest also covers both networks and their search settings, so it changes whenever a classification can.
    """
    cards = [load_card(name, runtime.model_dir) for name in ("namer", "seqnamer")]
    title, versions = cards[0].settings.get("library", "namer"), [card.version for card in cards]
    if runtime.library:
        title, versions = "custom", [*versions, compute_sha256(_find_library_file(runtime.library))]
    return f"{title}-{hashlib.sha256(' '.join(versions).encode()).hexdigest()[:8]}"


@functools.lru_cache(maxsize=2)
def _load_cached(runtime: RuntimeConfig, _export_times: tuple[int, ...], _build_time: int) -> SuperfamilyClassifier:
    return SuperfamilyClassifier(runtime)


def _find_library_file(directory: Path) -> Path:
    path = directory / LIBRARY_FILE
    if not path.is_file():
        raise SetupError(f"--library {directory} holds no {LIBRARY_FILE}; `foldcut-train library` builds one")
    return path


def _load_library(card: ModelCard, directory: Path | None) -> ReferenceLibrary:
    if directory is None:
        return open_model_library(card)
    path = _find_library_file(directory)
    library = open_library(path)
    if library.network != card.files[f"{card.name}.onnx"]:
        raise SetupError(f"{path} was built with another network than {card.label}; build it again, or see --model-dir")
    return library


def _get_window(length: int) -> slice:
    """Return the central residues of a domain of `length` that fit in one ESM-2 window."""
    start = max(length - MAX_WINDOW_LENGTH, 0) // 2
    return slice(start, start + MAX_WINDOW_LENGTH)


def _set_hit_fields(domain: Domain, output: EmbeddedDomain, hit: SuperfamilyHit, settings: SearchSettings) -> Domain:
    """A wrong superfamily is worse than none, so below its threshold a hit fills only the `nearest` fields."""
    states, embedding = output
    name = get_superfamily_name(hit.superfamily)
    values: dict[str, object] = {}
    has_superfamily = hit.probability >= settings.threshold
    if has_superfamily:
        values |= {"superfamily": hit.superfamily, "superfamily_confidence": hit.probability}
        values |= {"superfamily_name": name, "superfamily_aliases": get_aliases(hit.superfamily)}
    if hit.topology and (has_superfamily or hit.topology_probability >= settings.topology_threshold):
        values |= {"topology": hit.topology, "topology_confidence": hit.topology_probability}
    return set_domain_fields(
        domain,
        **values,
        nearest=hit.nearest,
        nearest_superfamily=hit.superfamily,
        nearest_name=name,
        nearest_confidence=hit.probability,
        embedding=embedding,
        residue_states=np.rint(STATE_SCALE * states).astype(np.int8),
    )
