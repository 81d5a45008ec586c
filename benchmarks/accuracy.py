"""The tables of docs/accuracy.md. The test sets are for reporting: never select a model or a setting by them."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from measure import (
    SCRATCH,
    extract_archive,
    get_example_path,
    load_chains,
    load_ecoli_chains,
    read_table,
    run_parts,
    sample_items,
    write_chains_tar,
    write_fasta,
    write_scratch_file,
)

import foldcut
from foldcut.cli import main
from foldcut.core.chopping import build_labels, parse_chopping
from foldcut.evaluation.metrics import POOLED_METRICS, score_chain
from foldcut.evaluation.tables import evaluate_table, read_truth, summarise_tables
from foldcut.features.readers import read_hhm
from foldcut.io.tsv import format_tsv_line

CHAIN_METRICS = ["iou", "iou_multi", "f1_multi", "accuracy", "mcc"]
WHOLE_PROTEIN_METRICS = ["iou", "accuracy", *POOLED_METRICS]
TED_METRICS = ["iou", "uniprot_found", "ted_uniprot_found", "uniprot_iou", "ted_uniprot_iou", *POOLED_METRICS]
CURVE_METRICS = [f"curve_{name}" for name in ("precision", "recall", "f1", "mcc", "class_accuracy", "class_mcc")]

# By table: the prefix of its files in peers/, and its metrics.
TEST_SETS = {
    "ted/models_test.tsv.gz": (None, TED_METRICS),
    "ted/test.tsv.gz": (None, TED_METRICS),
    "structures/test_cath.tsv": ("test_cath", CHAIN_METRICS),
    "alphafold/test_dpam.tsv": ("test_dpam", WHOLE_PROTEIN_METRICS),
    "structures/test_benchmark2.tsv": ("benchmark", ["overlap75"]),
    "structures/test_benchmark3.tsv": ("benchmark", ["overlap75"]),
    "eukaryotes/test_human.tsv": (None, WHOLE_PROTEIN_METRICS),
    "sequences/test_cath.tsv": ("test_cath_sequences", CHAIN_METRICS + CURVE_METRICS),
    "sequences/test_casp14.tsv": ("test_casp14", CHAIN_METRICS + CURVE_METRICS),
    "sequences/test_casp7_13.tsv": ("test_casp7_13", CHAIN_METRICS + CURVE_METRICS),
}


def read_sample(arguments, table):
    return sample_items(arguments, read_table(arguments.data / table))


def list_structure_files(arguments, table):
    """Return the PDB files of the sampled rows of `table`. Both benchmark tables share one archive."""
    directory = extract_archive(arguments.data / re.sub(r"\d?\.tsv$", ".tar.xz", table))
    return [directory / f"{row['id']}.pdb" for row in read_sample(arguments, table)]


def write_inputs(arguments, table, method):
    """Return the input paths of `method` for the sampled rows of `table`."""
    if method in ("seqnet", "distdom"):
        return [write_fasta("set.fasta", [(row["id"], row["sequence"]) for row in read_sample(arguments, table)])]
    if table.endswith(".gz"):
        return [write_chains_tar("set.tar", sample_items(arguments, load_chains(arguments.data / table)))]
    return list_structure_files(arguments, table)


def write_predictions(arguments, table, method):
    """Return the path of the predictions of `method` for `table`, which are reused if `--keep` has them."""
    stem = table.partition(".")[0].replace("/", "_") + (f"_{arguments.scale}" if arguments.scale < 1 else "")
    path = Path(arguments.keep or SCRATCH) / f"{stem}.{method}.jsonl"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["--method", method, "--format", "jsonl", "--no-names", "--boundaries", "-o", path]
        flags += ["--jobs", arguments.jobs] * bool(arguments.jobs)
        flags += ["--model-dir", arguments.models] * bool(arguments.models)
        main(["predict", *map(str, write_inputs(arguments, table, method) + flags)], standalone_mode=False)
    return path


def print_scores(arguments, tables, methods):
    """Print the metrics of `methods` and of the peer tools on those of `tables` that match `--sets`."""
    for table in filter(re.compile(arguments.sets or "").search, tables):
        peer_prefix, metrics = TEST_SETS[table]
        rows = read_sample(arguments, table)
        lines = [format_tsv_line(list(rows[0])), *(format_tsv_line(list(row.values())) for row in rows)]
        truth_path = write_scratch_file("truth.tsv", "".join(lines).encode())
        peer_paths = sorted((arguments.data / "peers").glob(f"{peer_prefix}.*.tsv"))
        paths = peer_paths + [write_predictions(arguments, table, method) for method in methods]
        print(f"{table}, {len(rows)} chains")
        for path, summary in zip(paths, summarise_tables(truth_path, paths, intervals=True), strict=True):
            cells = [
                f"{name} {summary[name]:.3f} ({summary[f'{name}_low']:.3f} to {summary[f'{name}_high']:.3f})"
                for name in [*metrics, "iou_diff"]
                if name in summary
            ]
            print(f"  {path.name.split('.')[-2]}:", "; ".join(cells), flush=True)
            if path not in peer_paths:
                (print_success_by_count if peer_prefix == "benchmark" else print_calibration)(truth_path, path)


def print_success_by_count(truth_path, path):
    scores = evaluate_table(read_truth(truth_path), path).domains
    counts = np.minimum(scores["n_true"], 4)
    groups = {int(count): scores["overlap75"][counts == count] for count in np.unique(counts)}
    cells = [f"{count}: {successes.mean():.2f} of {len(successes)}" for count, successes in groups.items()]
    print("    overlap75 by domain count:", ", ".join(cells))


def print_calibration(truth_path, path):
    truth = read_truth(truth_path)
    rows = {row["id"]: row for row in map(json.loads, path.read_text().splitlines())}
    confidences = np.array([rows[id]["confidence"] for id, _ in truth])
    ious, order = evaluate_table(truth, path).domains["iou"], np.argsort(confidences, kind="stable")
    quintiles = np.array_split((confidences - ious)[order], min(5, len(order)))
    error_ratio = (1 - ious[order[len(order) // 2 :]].mean()) / max(1 - ious.mean(), 1e-9)
    print(
        f"    error of the more confident half over the mean error {error_ratio:.2f};",
        "confidence minus IoU by quintile",
        *(f"{quintile.mean():+.3f}" for quintile in quintiles),
    )


def predict_chains(arguments, inputs, **options):
    return foldcut.predict(inputs, model_dir=arguments.models, jobs=arguments.jobs and int(arguments.jobs), **options)


def compute_iou(row, labels):
    return score_chain(parse_chopping(row["chopping"], len(labels)), labels)["iou"]


def get_labels(result):
    return result.segmentation.labels(len(result.chain))


def measure_ted_structures(arguments):
    """Human predicted structures, against TED's filtered labels and UniProt's curated domains."""
    print_scores(arguments, ["ted/models_test.tsv.gz"], ["structnet", "hybrid"])


def measure_ted_sequences(arguments):
    """Human sequences, against TED's filtered labels and UniProt's curated domains."""
    print_scores(arguments, ["ted/test.tsv.gz"], ["seqnet"])


def measure_structures(arguments):
    tables = [table for table in TEST_SETS if table.startswith(("structures/", "alphafold/"))]
    print_scores(arguments, tables, ["structnet", "hybrid"])


def measure_seqnet(arguments):
    print_scores(arguments, [table for table in TEST_SETS if table.startswith(("sequences", "eukaryotes"))], ["seqnet"])


def measure_distdom(arguments):
    print_scores(arguments, [table for table in TEST_SETS if table.startswith("sequences/")], ["distdom"])


def measure_terminal_stability(arguments):
    """The crystal chains whose domain count changes when their first residue is removed."""
    results = predict_chains(arguments, list_structure_files(arguments, "structures/test_cath.tsv"))
    chains = [foldcut.Chain(r.id, r.chain.sequence[1:], "A", r.chain.coordinates[1:]) for r in results]
    paired = zip(results, predict_chains(arguments, chains), strict=True)
    changed_ids = [result.id for result, truncated in paired if result.n_domains != truncated.n_domains]
    print(
        f"{len(changed_ids)} of {len(results)} chains ({len(changed_ids) / len(results):.1%})",
        "change their domain count without their first residue:",
        *changed_ids,
    )


def measure_perturbations(arguments):
    table, rng = "structures/valid.tsv.gz", np.random.default_rng(0)
    chains = sample_items(arguments, load_chains(arguments.data / table))
    variants = {
        "unchanged": chains,
        "0.3 angstroms of noise on each axis": [
            replace(chain, coordinates=chain.coordinates + rng.normal(0, 0.3, (len(chain), 3))) for chain in chains
        ],
        "all glycine": [replace(chain, sequence="G" * len(chain)) for chain in chains],
    }
    counts = {}
    for name, variant in variants.items():
        results = predict_chains(arguments, variant)
        counts[name] = [result.n_domains for result in results]
        iou = np.mean(list(map(compute_iou, read_sample(arguments, table), map(get_labels, results), strict=True)))
        print(f"{name}: IoU {iou:.3f}, same domain count {np.equal(counts[name], counts['unchanged']).mean():.1%}")


def measure_alternatives(arguments):
    table, values = "structures/test_cath.tsv", []
    for row, path in zip(read_sample(arguments, table), list_structure_files(arguments, table), strict=True):
        (result,) = predict_chains(arguments, path, annotate=True, names=False)
        (constrained,) = predict_chains(arguments, path, domains=row["chopping"].count(",") + 1)
        alternatives = result.segmentation.alternatives
        candidates = [get_labels(result), *(build_labels(other.domains, len(result.chain)) for other in alternatives)]
        best_iou = max(compute_iou(row, labels) for labels in candidates)
        is_outranked = any(other.confidence > result.confidence for other in alternatives)
        values.append((compute_iou(row, get_labels(constrained)), best_iou, len(alternatives), is_outranked))
    template = "IoU with the true count {:.3f}, of the best candidate {:.3f}; {:.2f} alternatives; {:.1%} outranked"
    print(template.format(*np.mean(values, 0)))


def measure_fragments(arguments):
    (whole,) = predict_chains(arguments, get_example_path(arguments, "predicted/P76347.pdb"))
    (merged,) = predict_chains(arguments, arguments.data / "proteins/fragments", join_fragments=True)
    iou = score_chain(get_labels(whole), get_labels(merged))["iou"]
    print(f"P76347: {whole.n_domains} domains whole, {merged.n_domains} from fragments, IoU {iou:.3f}")


def measure_disorder(arguments):
    chains = sample_items(arguments, load_ecoli_chains(arguments))
    in_domain = np.concatenate([get_labels(result) > 0 for result in predict_chains(arguments, chains)])
    plddt = np.concatenate([chain.plddt for chain in chains])
    print(f"residues in domains that have a pLDDT under 50: {(plddt[in_domain] < 50).mean():.2%}")
    print(f"residues with a pLDDT over 90 that are in a domain: {in_domain[plddt > 90].mean():.2%}")


def measure_profile_columns(arguments):
    """foldcut's profile columns against those of DistDom's own feature generator."""
    directory = get_example_path(arguments, "profiles")
    sequence = (directory / "1gnyA.a3m").read_text().split()[1]
    profile = read_hhm((directory / "1gnyA.hhm").read_bytes(), sequence).profile
    difference = np.abs(profile - np.loadtxt(directory / "1gnyA.feat"))[:, 21:53].max()
    print(f"1gnyA: the Atchley and HMM columns differ by up to {difference:.5f}")


if __name__ == "__main__":
    run_parts(
        __doc__,
        [
            *(measure_ted_structures, measure_ted_sequences, measure_structures, measure_seqnet, measure_distdom),
            *(measure_terminal_stability, measure_perturbations, measure_alternatives, measure_fragments),
            *(measure_disorder, measure_profile_columns),
        ],
        sets="score only the tables whose paths match this regular expression",
        keep="a directory in which predictions are stored and reused",
        jobs="the number of worker processes",
        models="a directory of exported models, instead of the shipped ones",
    )
