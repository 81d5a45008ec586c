"""The superfamily classifier's accuracy, time and memory. The test sets are for reporting only."""

import subprocess
import sys

import numpy as np
from measure import (
    BASELINE_VERSION,
    BIN,
    build_release_command,
    load_chains,
    load_ecoli_chains,
    measure_cost,
    read_table,
    run_parts,
    sample_items,
    write_chains_tar,
)

import foldcut
from foldcut.annotate.superfamily.cath import get_topology
from foldcut.annotate.superfamily.classifier import ClassificationQuery, SuperfamilyClassifier
from foldcut.core.chopping import group_segments_by_label, parse_chopping
from foldcut.core.config import RuntimeConfig
from foldcut_training.namer.calibration import remove_near_test

_PRINT_PRIVATE_MEMORY = """
import sys, foldcut, psutil
peak, parent = 0, psutil.Process()
for result in foldcut.predict_iter(sys.argv[1], annotate=True, jobs=1):
    for process in [parent, *parent.children(recursive=True)]:
        memory = process.memory_full_info()
        peak = max(peak, memory.rss - memory.shared + memory.swap)
print(peak / 2**20)
"""


def classify_domains(classifier, chain, domains, by_structure=True):
    query = ClassificationQuery(chain, foldcut.Segmentation(tuple(domains), 1.0, ""), by_structure)
    return classifier.classify_chains([query])[0].domains


def iter_labelled_domains(row):
    """Yield each domain of a table's row that has a superfamily, with that superfamily."""
    for chopping, superfamily in zip(row["chopping"].split(","), row["superfamilies"].split(","), strict=True):
        if get_topology(superfamily):
            (segments,) = group_segments_by_label(parse_chopping(chopping, len(row["sequence"]))).values()
            yield foldcut.Domain(tuple(segments), 1.0), superfamily


def print_scores(title, pairs):
    """Print the scores of `pairs` of a classified domain (or None) and its expected superfamily."""
    named = [domain.superfamily == expected for domain, expected in pairs if domain and domain.superfamily]
    topologies = [
        domain.topology == get_topology(expected)
        for domain, expected in pairs
        if domain and domain.topology and not domain.superfamily
    ]
    best_count = sum(domain.nearest_superfamily == expected for domain, expected in pairs if domain)
    print(
        f"{title}: {len(pairs)} domains, best hit correct {best_count / len(pairs):.3f}; "
        f"superfamily {len(named) / len(pairs):.3f}, correct {sum(named) / max(len(named), 1):.3f}; "
        f"topology only {len(topologies) / len(pairs):.3f}, correct {sum(topologies)} of {len(topologies)}",
        flush=True,
    )


def score_end_to_end(title, rows, inputs):
    """Match each labelled domain with the predicted domain that holds most of it, if one holds at least half."""
    pairs, predicted = [], []
    for row, result in zip(rows, foldcut.predict_iter(inputs, annotate=True), strict=True):
        predicted += result.domains
        labels = result.segmentation.labels(len(row["sequence"]))
        for domain, expected in iter_labelled_domains(row):
            counts = np.bincount(labels[domain.residues])
            is_covered = counts.argmax() > 0 and 2 * counts.max() >= len(domain)
            pairs.append((result.domains[counts.argmax() - 1] if is_covered else None, expected))
    print_scores(title, pairs)
    named = np.mean([domain.superfamily is not None for domain in predicted])
    either = np.mean([domain.topology is not None for domain in predicted])
    print(f"  of {len(predicted)} predicted domains, {named:.3f} have a superfamily and {either:.3f} a topology")


def score_remote_homologs(arguments, by_structure):
    path, classifier = arguments.data / "domains/test_names.tsv.gz", SuperfamilyClassifier(RuntimeConfig("cpu"))
    classifier.library = remove_near_test(classifier.library, arguments.data / "cath/s40.tsv.gz")
    pairs = [
        (
            *classify_domains(classifier, chain, [foldcut.Domain(((0, len(chain)),), 1.0)], by_structure),
            row["superfamily"],
        )
        for row, chain in sample_items(arguments, list(zip(read_table(path), load_chains(path), strict=True)))
    ]
    input_kind = "structure" if by_structure else "sequence"
    known = np.isin([expected.encode() for _, expected in pairs], classifier.library.superfamilies)
    print_scores(f"test_names from {input_kind}, {known.sum()} with their superfamily in the library", pairs)


def measure_structures(arguments):
    score_remote_homologs(arguments, by_structure=True)
    path = arguments.data / "ted/models_test.tsv.gz"
    rows, chains = sample_items(arguments, read_table(path)), sample_items(arguments, load_chains(path))
    classifier, pairs = SuperfamilyClassifier(RuntimeConfig("cpu")), []
    for row, chain in zip(rows, chains, strict=True):
        labelled = dict(iter_labelled_domains(row))
        pairs += zip(classify_domains(classifier, chain, labelled), labelled.values(), strict=True)
    print_scores("ted/models_test, TED's boundaries", pairs)
    score_end_to_end("ted/models_test, end to end", rows, chains)


def measure_sequences(arguments):
    score_remote_homologs(arguments, by_structure=False)
    rows = sample_items(arguments, read_table(arguments.data / "ted/test.tsv.gz"))
    score_end_to_end("ted/test, end to end", rows, [foldcut.Chain(row["id"], row["sequence"]) for row in rows])


def measure_speed(arguments):
    """Compare CPU time, start-up included, and private memory with the baseline release, on E. coli's structures."""
    chains = sample_items(arguments, load_ecoli_chains(arguments))
    archive, sample = write_chains_tar("ecoli.tar", chains), write_chains_tar("sample.tar", chains[:40])
    for title, command in (("this checkout", [BIN / "foldcut"]), (BASELINE_VERSION, build_release_command())):
        for table_format in ("domains", "tsv"):
            cost = measure_cost(*command, "predict", archive, "--jobs=1", "--device=cpu", "--format", table_format)
            print(f"{title}, --format {table_format}: {cost.cpu:.1f} s for {len(chains)} structures", flush=True)
        output = subprocess.check_output([*command[:-1], sys.executable, "-c", _PRINT_PRIVATE_MEMORY, sample])
        print(f"{title}: {float(output):.0f} MB of private memory in the largest process")


if __name__ == "__main__":
    run_parts(__doc__, [measure_structures, measure_sequences, measure_speed])
