"""Speed and memory on structures, against Chainsaw and Merizo."""

import shlex
import shutil
import subprocess
import tempfile
from collections import defaultdict
from functools import partial

import numpy as np
from measure import (
    SCRATCH,
    concatenate_chains,
    extract_archive,
    load_ecoli_chains,
    measure_predict_cost,
    measure_seconds,
    read_table,
    run_parts,
    sample_items,
    scale_count,
    to_pdb_bytes,
    write_peptides,
    write_scratch_file,
)

import foldcut

LENGTH_BANDS = ((0, 150), (150, 300), (300, 500), (500, 9999))


def run_peer(arguments, peer, paths):
    """Return the CPU milliseconds of the tool `peer` for each of `paths`, by id."""
    with tempfile.TemporaryDirectory() as directory:
        for path in paths:
            shutil.copy(path, directory)
        command = [*shlex.split(arguments.peers), peer, directory, SCRATCH / "peer.tsv"]
        subprocess.run(command, check=True, capture_output=True)
    return {row["id"]: 1000 * float(row["cpu_s"]) for row in read_table(SCRATCH / "peer.tsv")}


def measure_against_peers(arguments):
    """The peers take minutes, over which a machine's speed drifts, so foldcut runs between slices of their input."""
    directory = extract_archive(arguments.data / "structures/test_cath.tar.xz")
    rows = sample_items(arguments, read_table(arguments.data / "structures/test_cath.tsv"))
    paths = [directory / f"{row['id']}.pdb" for row in rows]
    peers = (arguments.peer_names or "chainsaw,merizo").split(",") if arguments.peers else ()
    slice_count, costs, peer_times = scale_count(arguments, 5), defaultdict(list), defaultdict(dict)
    for slice_index in range(slice_count):
        for method in ("structnet", "hybrid"):
            total, start_up = (
                measure_predict_cost(*inputs, "--jobs", 1, "--method", method, runs=scale_count(arguments, 3))
                for inputs in (paths, [write_peptides()])
            )
            costs[method].append((1000 * (total.cpu - start_up.cpu) / len(paths), total.megabytes))
        for peer in peers:
            peer_times[peer] |= run_peer(arguments, peer, paths[slice_index::slice_count])
    for method, values in costs.items():
        times, megabytes = np.transpose(values)
        print(
            f"{method}: {times.mean():.2f} ms per chain ({min(times):.2f} to {max(times):.2f}), {max(megabytes):.0f} MB"
        )
    for peer, times_by_id in peer_times.items():
        mean_time = np.mean(list(times_by_id.values()))
        print(
            f"{peer}: {mean_time:.0f} ms per chain, {mean_time / np.mean(costs['structnet'], 0)[0]:.0f} times structnet"
        )
        for low, high in LENGTH_BANDS:
            if times := [times_by_id[row["id"]] for row in rows if low < len(row["sequence"]) <= high]:
                print(f"  {len(times)} chains of {low + 1}-{high} residues: {np.mean(times):.0f} ms")


def measure_long_chains(arguments):
    for length in sorted({scale_count(arguments, length, 50) for length in (1000, 2700, 5000, 10_000)}):
        chain = concatenate_chains(load_ecoli_chains(arguments), length)
        megabytes = measure_predict_cost(write_scratch_file("long.pdb", to_pdb_bytes(chain))).megabytes
        seconds = measure_seconds(partial(foldcut.predict, chain), 5)
        print(f"structnet, {length} residues: {1000 * seconds:.0f} ms, {megabytes:.0f} MB")


if __name__ == "__main__":
    run_parts(
        __doc__,
        [measure_against_peers, measure_long_chains],
        peers="a command that takes chainsaw|merizo, a directory and an output path, and writes id and cpu_s columns",
        peer_names="the peers to run: chainsaw,merizo by default",
    )
