"""Builds a reference library, with no training: each domain is embedded, and its residue states are quantised."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.cluster.vq import kmeans2

from foldcut.annotate.superfamily.classifier import Embedder
from foldcut.annotate.superfamily.library import ReferenceLibrary, open_library, open_model_library
from foldcut.annotate.superfamily.search import EmbeddedDomain
from foldcut.core.arrays import Floats, Ints
from foldcut.errors import SetupError
from foldcut.inference.cards import load_card

from ..dataset import Example

STAGE_COUNT = 3
"""Bytes per residue. Twice as many rank no better."""
_CODEBOOK_SIZE = 256
_CODEBOOK_SAMPLE_SIZE = 600  # domains
_MIN_DOMAIN_LENGTH = 12

type Embed = Callable[[Example], EmbeddedDomain]


def build_library(
    domains: Iterable[Example], embed: Embed, network: str, codebooks: Floats | None = None
) -> ReferenceLibrary:
    """Return a reference library of `domains`, without their coordinates.

    Args:
        domains: Single domains, each labelled in `superfamilies`. Those under 12 residues are skipped.
        embed: Returns a domain's residue states and embedding.
        network: The SHA-256 of the ONNX graph behind `embed`.
        codebooks: The residual quantiser (stages x 256 x 32). If None, one is fitted to a sample of `domains`.
    """
    domains = filter(_is_long_enough, domains)
    if codebooks is None:
        domains = list(domains)
        sample = np.random.default_rng(0).permutation(len(domains))[:_CODEBOOK_SAMPLE_SIZE]
        codebooks = _fit_codebooks(np.concatenate([embed(domains[index])[0] for index in sample]))
    ids, superfamilies, embeddings, codes, sequences = [], [], [], [], []
    for domain in domains:
        states, embedding = embed(domain)
        ids.append(domain.id.encode())
        superfamilies.append(domain.superfamilies.encode())
        embeddings.append(np.rint(127 * embedding / np.abs(embedding).max()).astype(np.int8))
        sequences.append(domain.sequence)
        codes.append(_quantise_states(states, codebooks))
    if not ids:
        raise SetupError(f"a reference library needs a labelled domain of at least {_MIN_DOMAIN_LENGTH} residues")
    lengths = np.array([len(domain_codes) for domain_codes in codes], np.int32)
    arrays = np.array(ids), np.array(superfamilies), np.stack(embeddings), lengths, np.concatenate(codes)
    return ReferenceLibrary(network, *arrays, codebooks, np.frombuffer("".join(sequences).encode(), np.uint8))


def build_library_with_exported_network(domains: Iterable[Example], model_dir: Path | None) -> ReferenceLibrary:
    """Return a reference library of `domains` that also stores their C-alpha coordinates.

    The network and the codebooks are those in `model_dir`, or else the shipped ones.
    """
    card = load_card("namer", model_dir)
    model_library, embedder = open_model_library(card), Embedder(card)
    coordinates = []

    def embed_and_store(domain: Example) -> EmbeddedDomain:
        coordinates.append(np.asarray(domain.coordinates, np.float32))
        return embedder.embed_structure(domain.sequence, coordinates[-1])

    library = build_library(domains, embed_and_store, model_library.network, model_library.codebooks)
    return replace(library, coordinates=np.concatenate(coordinates))


def iter_stored_domains(path: Path) -> Iterator[Example]:
    """Yield the domains of the user's library.npz at `path`, so that another network can embed them."""
    library = open_library(path)
    if library.sequences is None or library.coordinates is None:
        raise SetupError(f"{path} stores no coordinates; build the library again from its structures and labels")
    ends = np.cumsum(library.lengths)
    for id, superfamily, start, end in zip(
        library.ids, library.superfamilies, ends - library.lengths, ends, strict=True
    ):
        sequence, labels = library.sequences[start:end].tobytes().decode(), np.ones(end - start, np.int64)
        yield Example(id.decode(), sequence, labels, id.decode(), superfamily.decode(), library.coordinates[start:end])


def select_cluster_representatives(domains: Sequence[Example]) -> list[Example]:
    """Return the domain of median length from each cluster of `domains`. Close homologs add size but few hits."""
    clusters: dict[tuple[str, str], list[Example]] = {}
    for domain in domains:
        clusters.setdefault((domain.cluster, domain.superfamilies), []).append(domain)
    return [
        sorted(members, key=lambda domain: len(domain.sequence))[len(members) // 2] for members in clusters.values()
    ]


def _is_long_enough(domain: Example) -> bool:
    return len(domain.sequence) >= _MIN_DOMAIN_LENGTH


def _fit_codebooks(states: Floats) -> Floats:
    """Fit a residual quantiser: each stage is K-means on the residuals of the stages before it."""
    residuals, codebooks = states.copy(), np.zeros((STAGE_COUNT, _CODEBOOK_SIZE, states.shape[1]), np.float32)
    for codebook in codebooks:
        count = min(_CODEBOOK_SIZE, len(residuals))
        centres, assignments = kmeans2(residuals, count, iter=12, minit="points", missing="warn", rng=0)
        codebook[:count] = centres
        residuals -= centres[assignments]
    return codebooks


def _quantise_states(states: Floats, codebooks: Floats) -> Ints:
    residuals, codes = states.copy(), np.zeros((len(states), len(codebooks)), np.uint8)
    for stage, codebook in enumerate(codebooks):
        codes[:, stage] = (residuals @ codebook.T - 0.5 * np.einsum("ij,ij->i", codebook, codebook)).argmax(1)
        residuals -= codebook[codes[:, stage]]
    return codes
