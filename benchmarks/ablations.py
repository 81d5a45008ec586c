"""DistDom's ablations: a short training run each, scored on the multi-domain validation chains."""

from pathlib import Path

import numpy as np
import torch
from measure import SCRATCH, format_mean_with_interval, run_parts, scale_count

from foldcut.evaluation.metrics import score_curve
from foldcut_training.cli import main
from foldcut_training.runs import load_trained_task
from foldcut_training.thresholds import select_best_cutoff

VARIANTS = {
    "threshold8": ["--threshold=8"],
    "threshold16": ["--threshold=16"],
    "unnormalised": ["--no-normalise"],
    "profile": ["--map-width=0"],
    "map": ["--profile-width=0"],
    "weighted": ["--boundary-weight=10"],
    "ungated": ["--no-gate"],
    "unpatched": ["--patch=1", "--map-width=8"],
}


def train_variant(arguments, name):
    """Train the variant `name`, and return each chain's F1 before the gate, at the best cut-off as in the paper."""
    run_directory = Path(arguments.keep or SCRATCH) / name
    flags = [f"--{split}={arguments.data}/sequences/{split}.tsv.gz" for split in ("train", "valid")]
    flags += [f"--rounds={scale_count(arguments, 3)}", f"--chains-a-round={scale_count(arguments, 1200, 2)}"]
    flags += [f"--esm-cache={arguments.cache}", "--resume", f"--run={run_directory}", *VARIANTS.get(name, [])]
    main(["distdom", *flags], standalone_mode=False)

    task = load_trained_task(run_directory)[0]
    examples, curves = [example for example in task.valid if example.is_multi_domain], []
    with torch.no_grad():
        for example in examples:
            inputs = {key: torch.from_numpy(values) for key, values in task.build_batch(example).items()}
            curves.append(task.network.eval().predict_ungated(**inputs)[0])
    cutoff, paired = select_best_cutoff(examples, curves)[0], zip(examples, curves, strict=True)
    return np.array([score_curve(example.labels, curve >= cutoff)["f1"] for example, curve in paired])


def measure_distdom(arguments):
    baseline = train_variant(arguments, "baseline")
    print(f"baseline: F1 {baseline.mean():.3f} on {len(baseline)} chains", flush=True)
    for name in arguments.variants.split(",") if arguments.variants else VARIANTS:
        if name not in VARIANTS:
            raise SystemExit(f"--variants must be among {', '.join(VARIANTS)}, got {name!r}")
        f1s = train_variant(arguments, name)
        print(f"{name}: F1 {f1s.mean():.3f}, difference {format_mean_with_interval(f1s - baseline)}", flush=True)


if __name__ == "__main__":
    run_parts(
        __doc__,
        [measure_distdom],
        cache="the directory that `foldcut-train esm` wrote",
        variants=f"a comma-separated subset of {', '.join(VARIANTS)}",
        keep="a directory in which runs are stored and resumed",
    )
