"""One long sequence on one core and on two: in the command line, Python and a server."""

import os
import statistics
import subprocess
import time
from contextlib import ExitStack
from functools import partial

from measure import BIN, concatenate_chains, load_ecoli_chains, run_parts, scale_count, start_server, write_fasta

import foldcut


def build_long_sequence(arguments):
    return concatenate_chains(load_ecoli_chains(arguments), scale_count(arguments, 2000, 50)).sequence


def compare_core_counts(arguments, on_one_core, on_two_cores):
    """Print the times of two functions. Their calls alternate, since a shared machine's speed drifts."""
    timings, results = ([], []), []
    for _ in range(scale_count(arguments, 3)):
        for function, seconds in zip((on_one_core, on_two_cores), timings, strict=True):
            started = time.perf_counter()
            results.append(function())
            seconds.append(time.perf_counter() - started)
    one, two = map(statistics.median, timings)
    print(
        f"one core {one:.2f} s, two cores {two:.2f} s, ratio {two / one:.2f}; equal results: {len(set(results)) == 1}"
    )


def summarise_prediction(predict, sequence, **options):
    (result,) = predict(sequence, details=True, **options)
    return result.chopping, result.segmentation.confidence, result.segmentation.details.boundary.tobytes()


def measure_command_line(arguments):
    fasta = write_fasta("long.fasta", [("long", build_long_sequence(arguments))])
    command = [BIN / "foldcut", "predict", fasta, "--device=cpu"]
    compare_core_counts(arguments, *(partial(subprocess.check_output, [*command, f"--jobs={jobs}"]) for jobs in (1, 2)))


def measure_python(arguments):
    sequence = build_long_sequence(arguments)
    foldcut.predict(sequence[:50], device="cpu")  # loads the models
    predict = partial(summarise_prediction, foldcut.predict, sequence, device="cpu")
    compare_core_counts(arguments, partial(predict, jobs=1), partial(predict, jobs=2))


def measure_service(arguments):
    sequence, functions = build_long_sequence(arguments), []
    with ExitStack() as stack:
        for jobs in (1, 2):
            _, addresses = stack.enter_context(start_server("seqdomain", "--device=cpu", "--jobs", jobs))
            client = stack.enter_context(foldcut.Client(addresses["listen"]))
            functions.append(partial(summarise_prediction, client.predict, sequence))
        compare_core_counts(arguments, *functions)


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # three windows would otherwise use a third core
    run_parts(__doc__, [measure_command_line, measure_python, measure_service])
