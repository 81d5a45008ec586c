"""The pairwise precision and recall of `foldcut cluster`, and its time and memory at the scale of a proteome."""

import resource
import time

import numpy as np
from measure import load_chains, read_table, run_parts, sample_items, scale_count

from foldcut.annotate.clustering import find_clusters
from foldcut.annotate.superfamily.classifier import STATE_SCALE, Embedder
from foldcut.inference.cards import load_card

_PROTEOME_DOMAIN_COUNT = 60_000


def embed_domains(chains):
    """Return the embeddings and the residue states of `chains`, each taken as one domain."""
    embedder, embeddings, states = Embedder(load_card("namer")), [], []
    for chain in chains:
        domain_states, embedding = embedder.embed_structure(chain.sequence, chain.coordinates)
        embeddings.append(embedding)
        states.append(np.rint(STATE_SCALE * domain_states).astype(np.int8))
    return np.stack(embeddings), states


def count_pairs(*keys):
    counts = np.unique(np.column_stack(keys), axis=0, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def measure_accuracy(arguments):
    """Cluster the S40 domains of the superfamilies that the network was not trained on."""
    trained = {row["superfamily"] for row in read_table(arguments.data / "domains/library.tsv.gz")}
    path = arguments.data / "cath/s40.tsv.gz"
    unseen = [
        pair for pair in zip(read_table(path), load_chains(path), strict=True) if pair[0]["superfamily"] not in trained
    ]
    rows, chains = zip(*sample_items(arguments, unseen), strict=True)
    clusters, expected = (
        np.zeros(len(rows), int),
        np.unique([row["superfamily"] for row in rows], return_inverse=True)[1],
    )
    for number, members in enumerate(find_clusters(*embed_domains(chains))):
        clusters[members] = number
    correct_count = count_pairs(clusters, expected)
    precision, recall = (correct_count / max(count_pairs(keys), 1) for keys in (clusters, expected))
    print(f"{len(rows)} domains in {clusters.max() + 1} clusters: precision {precision:.3f}, recall {recall:.3f}")


def measure_speed(arguments):
    """Cluster S40, filled up to 60,000 domains with perturbed copies that stand in for close homologs."""
    rng = np.random.default_rng(0)
    embeddings, states = embed_domains(sample_items(arguments, load_chains(arguments.data / "cath/s40.tsv.gz")))
    copied = rng.integers(len(states), size=max(scale_count(arguments, _PROTEOME_DOMAIN_COUNT) - len(states), 0))
    copies = embeddings[copied] + rng.normal(0, 0.04, (len(copied), embeddings.shape[1])).astype(np.float32)
    embeddings = np.concatenate([embeddings, copies / np.linalg.norm(copies, axis=1, keepdims=True)])
    states += [states[index].copy() for index in copied]
    start_time = time.process_time()
    cluster_count = len(find_clusters(embeddings, states))
    seconds, peak = time.process_time() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(states)} domains in {cluster_count} clusters: {seconds:.0f} s, peak memory {peak:.0f} MB")


if __name__ == "__main__":
    run_parts(__doc__, [measure_accuracy, measure_speed])
