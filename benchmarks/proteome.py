"""How a run on E. coli's predicted structures scales. Times are wall-clock, and include start-up."""

import os

import numpy as np
from measure import (
    BIN,
    SCRATCH,
    get_example_path,
    load_ecoli_chains,
    measure_cost,
    measure_predict_cost,
    read_as_gzip,
    run_parts,
    sample_items,
    scale_count,
    write_chains_tar,
    write_files_tar,
    write_peptides,
)

from foldcut.cli import main


def measure_core_scaling(arguments):
    """By CPU affinity, since `--jobs 1` would leave a second core to the main process."""
    path = write_chains_tar("ecoli.tar", sample_items(arguments, load_ecoli_chains(arguments)))
    cores = list(map(str, sorted(os.sched_getaffinity(0))))
    one, two = (
        measure_cost("taskset", "-c", ",".join(cores[:count]), BIN / "foldcut", "predict", path).wall
        for count in (1, 2)
    )
    print(f"one core {one:.1f} s, two cores {two:.1f} s, speed-up {one / two:.2f}")


def measure_input_scaling(arguments):
    """To the domain table with superfamilies, on up to as many structures as the human proteome has."""
    chains = load_ecoli_chains(arguments)[: scale_count(arguments, 2000)]
    for copies in (1, 10):
        path = write_chains_tar("copies.tar", chains, copies)
        cost = measure_predict_cost(path, "--format", "domains", "--jobs", 2)
        print(f"{len(chains) * copies:,} structures: {cost.wall:.1f} s, {cost.megabytes:.0f} MB")


def measure_main_process(arguments):
    """The main process finds inputs and writes rows, so its fraction of the CPU time limits the number of workers."""
    chains = sample_items(arguments, load_ecoli_chains(arguments))
    files = [read_as_gzip(path) for path in sorted(get_example_path(arguments, "predicted").glob("AF-*.cif*"))]
    file_copies, chain_copies = scale_count(arguments, 700), scale_count(arguments, 7)  # to amortise worker start-up
    cases = (
        (write_files_tar("mmcif.tar", files, file_copies), file_copies * len(files), "tsv"),
        (write_chains_tar("copies.tar", chains, chain_copies), chain_copies * len(chains), "tsv"),
        (write_chains_tar("ecoli.tar", chains), len(chains), "domains"),
    )
    main(["predict", str(write_peptides()), "-o", str(SCRATCH / "table.tsv")], standalone_mode=False)  # for the imports
    for path, count, table_format in cases:
        flags, started = ["--format", table_format, "--jobs", "2", "-o", f"{path}.tsv"], os.times()
        main(["predict", str(path), *flags], standalone_mode=False)
        milliseconds = 1000 * np.subtract(os.times(), started) / count
        main_time, worker_time = milliseconds[:2].sum(), milliseconds[2:4].sum()
        print(
            f"{path.name}, {table_format}: {main_time:.3f} ms per structure in the main process, "
            f"{worker_time:.2f} in workers, so up to {worker_time / main_time:.0f} cores"
        )


if __name__ == "__main__":
    run_parts(__doc__, [measure_core_scaling, measure_input_scaling, measure_main_process])
