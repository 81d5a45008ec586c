"""Speed against the previous release. Runs of the two alternate, and CPU times exclude start-up."""

import functools
import gzip
import time
from contextlib import ExitStack

import foldcomp
import grpc
import numpy as np
from Bio import SeqIO
from measure import (
    BASELINE_VERSION,
    BIN,
    build_release_command,
    extract_archive,
    get_example_path,
    load_chains,
    load_ecoli_chains,
    measure_cost,
    measure_wall_seconds,
    read_as_gzip,
    run_parts,
    sample_items,
    scale_count,
    start_server,
    to_pdb_bytes,
    write_chains_tar,
    write_fasta,
    write_files_tar,
    write_peptides,
    write_scratch_file,
)

from foldcut.remote.messages import encode_coordinates
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictRequest as Request
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictStreamRequest as StreamRequest
from foldcut.v1.structdomain_pb2_grpc import StructDomainServiceStub

MAX_HUMAN_LENGTH = 3000
UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"


def build_commands(program="foldcut"):
    """Return the command prefixes of `program` in the baseline release and in this checkout."""
    return build_release_command(program), [BIN / program]


def print_comparison(title, baseline, current, unit):
    print(f"{title}: {baseline:.2f} {unit} in {BASELINE_VERSION}, {current:.2f} now, ratio {current / baseline:.2f}")


@functools.cache
def measure_cpu_seconds(paths, flags, runs):
    """Return the median CPU seconds of `foldcut predict` on `paths` with `flags`, in the baseline and now."""
    arguments = "predict", *paths, "--jobs", 1, "--device", "cpu", *flags
    seconds = [[measure_cost(*command, *arguments).cpu for command in build_commands()] for _ in range(runs)]
    return np.median(seconds, 0)


def compare_cpu_time(title, paths, count, runs, minimal_path=None, flags=()):
    """Print the CPU time for each of the `count` inputs in `paths`, less that of `minimal_path`, which is start-up."""
    start_up = measure_cpu_seconds((minimal_path or write_peptides(),), flags, runs)
    total = measure_cpu_seconds(tuple(paths), flags, runs)
    print_comparison(f"{title}, {count} inputs", *(1000 * (total - start_up) / count), "ms each")


def measure_human_sequences(arguments):
    """From FASTA to the domain table with superfamilies, on every Nth human protein under MAX_HUMAN_LENGTH."""
    with gzip.open(arguments.data / "proteins/human_proteome.fasta.gz", "rt") as stream:
        records = [(record.id, str(record.seq)) for record in SeqIO.parse(stream, "fasta")]
    records = [record for record in records[:: int(arguments.every or 10)] if len(record[1]) < MAX_HUMAN_LENGTH]
    records = sample_items(arguments, records)
    path, minimal_path = write_fasta("human.fasta", records), write_fasta("minimal.fasta", [("ubiquitin", UBIQUITIN)])
    for command in build_commands():  # each release converts ESM-2 on first use
        measure_cost(*command, "predict", minimal_path, "--device", "cpu")
    title = f"human sequences of {sum(len(sequence) for _, sequence in records):,} residues"
    compare_cpu_time(title, [path], len(records), 1, minimal_path, ("--format", "domains"))


def measure_cath_structures(arguments):
    paths = sample_items(arguments, sorted(extract_archive(arguments.data / "structures/test_cath.tar.xz").iterdir()))
    compare_cpu_time("the CATH test set", paths, len(paths), scale_count(arguments, 5))


def measure_human_structures(arguments):
    chains = sample_items(arguments, load_chains(arguments.data / "ted/models_test.tsv.gz"))
    path = write_chains_tar("human.tar", chains)
    compare_cpu_time("human predicted structures", [path], len(chains), scale_count(arguments, 5))


def measure_alphafold_db(arguments):
    """Full-atom files, as AlphaFold DB's tars hold them."""
    directory = get_example_path(arguments, "predicted")
    patterns = {"mmCIF": "AF-*.cif*", "mmCIF of AF-Q9Y576": "AF-Q9Y576*.cif", "PDB": "AF-*.pdb*"}
    for index, (title, pattern) in enumerate(patterns.items()):
        files = [read_as_gzip(path) for path in sorted(directory.glob(pattern))]
        copies = scale_count(arguments, 60 if len(files) > 1 else 400)
        path = write_files_tar(f"alphafold{index}.tar", files, copies)
        compare_cpu_time(title, [path], len(files) * copies, scale_count(arguments, 5))


def measure_foldcomp(arguments):
    """A Foldcomp database of the same predicted structures."""
    paths = sorted(get_example_path(arguments, "predicted").glob("AF-*.pdb*"))
    texts = [gzip.decompress(read_as_gzip(path)[1]).decode() for path in paths]
    entries = [foldcomp.compress("model", text) + b"\0" for text in texts] * scale_count(arguments, 30)
    offsets = np.cumsum([0, *map(len, entries)])
    index_lines = [f"{index}\t{offsets[index]}\t{len(entry)}\n" for index, entry in enumerate(entries)]
    write_scratch_file("db.index", "".join(index_lines).encode())
    write_scratch_file("db.dbtype", b"\x0c\0\0\0")
    compare_cpu_time("Foldcomp", [write_scratch_file("db", b"".join(entries))], len(entries), scale_count(arguments, 5))


def measure_start_up(arguments):
    path, runs = get_example_path(arguments, "experimental/1b0u.pdb"), scale_count(arguments, 41)
    seconds = [[measure_cost(*command, "predict", path).wall for command in build_commands()] for _ in range(runs)]
    print_comparison("one structure, with start-up", *(1000 * np.median(seconds, 0)), "ms")


def measure_services(arguments):
    """A server's start-up, a unary call on about 250 residues, and a stream of E. coli's predicted structures."""
    chains = load_ecoli_chains(arguments)
    request = Request(coordinates=encode_coordinates(min(chains, key=lambda chain: abs(len(chain) - 250))))
    stream_requests = [
        StreamRequest(id=chain.id, request=Request(file=gzip.compress(to_pdb_bytes(chain), 1)))
        for chain in chains[: scale_count(arguments, 600)]
    ]

    def run_stream(stub):
        assert not any(response.HasField("error") for response in stub.PredictStream(iter(stream_requests)))

    def measure_alternately(function, calls, runs):
        partials = [functools.partial(function, stub) for stub in stubs]
        seconds = [
            [measure_wall_seconds(call, calls) for call in partials] for _ in range(scale_count(arguments, runs))
        ]
        return 1000 * np.median(seconds, 0)

    with ExitStack() as stack:
        stubs, start_up_seconds = [], []
        for program in build_commands("foldcut-serve"):
            started, jobs = time.perf_counter(), scale_count(arguments, 2)
            _, addresses = stack.enter_context(start_server("structdomain", "--jobs", jobs, program=program))
            start_up_seconds.append(time.perf_counter() - started)
            stubs.append(StructDomainServiceStub(grpc.insecure_channel(addresses["listen"])))
        print_comparison("until ready", *start_up_seconds, "s")
        print_comparison("a unary call", *measure_alternately(lambda stub: stub.Predict(request), 25, 20), "ms")
        print_comparison("a stream", *measure_alternately(run_stream, 1, 3) / len(stream_requests), "ms per chain")


if __name__ == "__main__":
    run_parts(
        __doc__,
        [
            *(measure_human_sequences, measure_cath_structures, measure_human_structures, measure_alphafold_db),
            *(measure_foldcomp, measure_start_up, measure_services),
        ],
        every="time every Nth protein of the human proteome: 10 by default",
    )
