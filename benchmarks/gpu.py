"""Measures a GPU beside the same machine's cores. It needs only an installed foldcut, and for one part transformers.

    python benchmarks/gpu.py --sequences proteome.fasta.gz --structures models/

With FOLDCUT_EMULATE_GPU=1 the GPU's graphs run on the CPU. The timings then mean nothing, apart from the time that the
GPU's process spends outside the graphs.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import foldcut
from foldcut.core.config import RuntimeConfig
from foldcut.core.windows import plan_windows
from foldcut.inference.batching import plan_batches
from foldcut.inference.cards import load_card
from foldcut.inference.device import count_usable_cores, probe_gpu
from foldcut.inference.esm.encoder import MAX_WINDOW_LENGTH, PAD_TOKEN, Readout, tokenize_batch
from foldcut.inference.esm.weights import fetch_checkpoint
from foldcut.inference.sessions import RUNTIME_VERSION
from foldcut.io.discovery import discover_sources
from foldcut.io.reader import read_source
from foldcut.options import ModelOptions
from foldcut.run.gpu import get_gpu_process

PROGRAM_DIRECTORY = Path(sys.executable).parent
PADDED_RUNTIME = RuntimeConfig("cuda", padded=True)


def measure_seconds(function):
    """Return the wall time of `function()`, and its value."""
    start_time = time.perf_counter()
    value = function()
    return time.perf_counter() - start_time, value


def split_into_windows(sequences):
    """Return the windows of `sequences`, without the disorder filter."""
    return [
        sequence[start:end]
        for sequence in sequences
        for start, end in plan_windows(len(sequence), MAX_WINDOW_LENGTH, MAX_WINDOW_LENGTH)
    ]


def report_padding(options):
    """Print how many tokens the padded batches of the sequences have, beyond their windows' residues."""
    lengths = list(map(len, split_into_windows(options.sequences)))
    plan = plan_batches([length + 2 for length in lengths], PADDED_RUNTIME)
    token_count = sum(len(indices) * size for indices, size in plan)
    print(f"padding: {token_count / sum(lengths) - 1:.1%} of {sum(lengths):,} residues in {len(lengths):,} windows")


def report_start_up(options):
    """Print the wall time of the command line on one short sequence."""
    for device in ("cuda", "cpu"):
        subprocess.run([PROGRAM_DIRECTORY / "foldcut", "download", "--device", device], check=True, capture_output=True)
        command = [PROGRAM_DIRECTORY / "foldcut", "predict", "-", "--device", device]
        record = f">one\n{options.sequences[0][:100]}\n".encode()
        seconds, _ = measure_seconds(partial(subprocess.run, command, input=record, check=True, capture_output=True))
        print(f"start-up on {device}: {seconds:.1f} s")


def report_server(options):
    """Print the latency of seqdomain with one caller, and its latency and throughput with many."""
    command = [PROGRAM_DIRECTORY / "foldcut-serve", "seqdomain", "--device=cuda", "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if line.startswith("{") and (record := json.loads(line))["message"] == "ready":
                    break
                print(line, end="", file=sys.stderr)
            else:
                sys.exit("the server did not start")
            threading.Thread(target=server.stderr.read, daemon=True).start()
            with foldcut.Client(record["listen"]) as client:
                for caller_count, sequences in ((1, options.sequences[:100]), (64, options.sequences[:2000])):
                    report_callers(client, caller_count, sequences)
        finally:
            server.terminate()


def report_callers(client, caller_count, sequences):
    """Print the throughput and the latency of `caller_count` threads that send `sequences` through `client`."""

    def measure_latency(sequence):
        return 1000 * measure_seconds(partial(client.predict, sequence))[0]

    with ThreadPoolExecutor(caller_count) as callers:
        seconds, latencies = measure_seconds(lambda: sorted(callers.map(measure_latency, sequences)))
    print(
        f"server, {caller_count} callers: {len(sequences) / seconds:.1f} sequences/s; latency median "
        f"{statistics.median(latencies):.0f} ms, 99th percentile {latencies[len(latencies) * 99 // 100]:.0f} ms"
    )


def report_transformers(options):
    """Print the throughput of transformers' ESM-2 alone, in float16, on the same padded batches."""
    try:
        import torch
        from transformers import EsmModel
    except ImportError:
        print("transformers: not installed")
        return
    if not torch.cuda.is_available():
        print("transformers: torch finds no GPU")
        return
    repository = Readout.from_card(load_card("seqnet")).checkpoint.repository
    directory = fetch_checkpoint(repository, ModelOptions().build_runtime().esm_dir)[1].parent
    model = EsmModel.from_pretrained(directory, dtype=torch.float16, add_pooling_layer=False).cuda().eval()
    windows = split_into_windows(options.sequences)
    batches = [
        torch.from_numpy(tokenize_batch([windows[index] for index in indices], size)["tokens"])
        for indices, size in plan_batches([len(window) + 2 for window in windows], PADDED_RUNTIME)
    ]

    @torch.inference_mode()
    def run_batches(batches):
        for batch in batches:
            model(batch.cuda(), attention_mask=(batch != PAD_TOKEN).cuda())
        torch.cuda.synchronize()

    run_batches(batches[:1])
    seconds, _ = measure_seconds(partial(run_batches, batches))
    print(f"transformers, float16, no attention maps: {len(options.sequences) / seconds:.1f} sequences/s")


@contextlib.contextmanager
def report_peak_memory():
    """Print the most memory that nvidia-smi shows in use on any GPU while the block runs."""
    if not shutil.which("nvidia-smi"):
        yield
        return
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=500"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as monitor:
        try:
            yield
        finally:
            monitor.terminate()
        samples = [int(value) for value in monitor.stdout.read().split() if value.isdecimal()]
    print(f"  peak GPU memory: {max(samples, default=0):,} MiB, including other programs'")


def report_throughput(kind, inputs, cpu_count):
    """Print the chains per second of `inputs` on the GPU, and of `cpu_count` of them on the cores, and compare them."""

    def predict_domains(inputs, device):
        results = list(foldcut.predict_iter(inputs, device=device))
        return [(result.n_domains, result.chopping) for result in results], sum(bool(item.error) for item in results)

    for device in ("cuda", "cpu"):
        predict_domains(inputs[:1], device)
    before = get_gpu_process().get_statistics()
    print(f"{kind}s:")
    with report_peak_memory():
        seconds, (on_gpu, error_count) = measure_seconds(partial(predict_domains, inputs, "cuda"))
    after, count = get_gpu_process().get_statistics(), len(on_gpu)
    print(f"  GPU: {count / seconds:.1f} chains/s over {count:,} chains, of which {error_count} failed")
    print(
        f"  the GPU's process: in graphs for {(after.graph_seconds - before.graph_seconds) / seconds:.0%} of the time, "
        f"in {after.run_count - before.run_count:,} runs for {after.request_count - before.request_count:,} batches; "
        f"{1000 * (after.other_cpu_seconds - before.other_cpu_seconds) / count:.2f} ms of CPU a chain outside them"
    )
    if kind == "sequence":
        print(f"  ESM-2 on the GPU: {after.esm_precision}")
    seconds, (on_cpu, _) = measure_seconds(partial(predict_domains, inputs[:cpu_count], "cpu"))
    print(f"  {count_usable_cores()} cores: {len(on_cpu) / seconds:.1f} chains/s over the first {len(on_cpu):,}")
    pairs = list(zip(on_gpu, on_cpu, strict=False))
    print(
        f"  of those, {sum(gpu[0] != cpu[0] for gpu, cpu in pairs)} differ in their number of domains, "
        f"and {sum(gpu != cpu for gpu, cpu in pairs)} in any boundary"
    )


def report_sequences(options):
    """Print the throughput on the sequences."""
    report_throughput("sequence", options.sequences, options.cpu_count)


def report_structures(options):
    """Print the throughput on the structures, if there are any."""
    if options.structures:
        report_throughput("structure", list(islice(discover_sources(options.structures), options.count)), options.count)


# The parts that start other programs come first: a GPU in exclusive mode admits them only until this one opens it.
PARTS = {
    "padding": report_padding,
    "start-up": report_start_up,
    "server": report_server,
    "sequences": report_sequences,
    "structures": report_structures,
    "transformers": report_transformers,
}


def main(arguments=None):
    """Run the parts that the command line `arguments` select."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sequences", required=True, help="a FASTA file, such as a proteome")
    parser.add_argument("--structures", help="a directory or an archive of structures")
    parser.add_argument("--count", type=int, help="use only this many inputs of each kind")
    parser.add_argument("--cpu-count", type=int, default=1000, help="how many of the sequences the cores also run")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args(arguments)
    results = (result for source in discover_sources(options.sequences) for result in read_source(source))
    options.sequences = list(islice((result.chain.sequence for result in results if result.chain), options.count))
    gpu = probe_gpu()
    print(f"foldcut {foldcut.__version__}, ONNX Runtime {RUNTIME_VERSION}; GPU: {gpu.problem or gpu.description}")
    if gpu.problem and options.only != ["padding"]:
        sys.exit(2)
    for name, report in PARTS.items():
        if name in options.only:
            report(options)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
