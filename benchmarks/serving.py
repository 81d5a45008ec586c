"""The gRPC services and the web endpoint on loopback: throughput, latency, overload, failover and stalled clients."""

import asyncio
import gzip
import socket
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import grpc
import numpy as np
import psutil
from measure import (
    concatenate_chains,
    get_example_path,
    load_ecoli_chains,
    measure_wall_seconds,
    run_parts,
    sample_items,
    scale_count,
    start_server,
    to_pdb_bytes,
)

import foldcut
from foldcut.core.limits import MIB
from foldcut.io.sources import BytesSource
from foldcut.remote.messages import encode_coordinates
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictRequest as Request
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictStreamRequest as StreamRequest
from foldcut.v1.structdomain_pb2_grpc import StructDomainServiceStub
from foldcut_services.common.admission import MAX_QUEUED_BYTES
from foldcut_services.common.call_limiter import MAX_OPEN_CALLS


def find_typical_chain(arguments):
    return min(load_ecoli_chains(arguments), key=lambda chain: abs(len(chain) - 250))


def post_file(addresses, file):
    with urllib.request.urlopen(f"http://{addresses['web']}/api/predict", file) as response:
        return response.read()


def open_stub(addresses):
    return StructDomainServiceStub(grpc.insecure_channel(addresses["listen"]))


def measure_memory(process):
    """Return the proportional set size of `process` and its children, in MiB."""
    main_process = psutil.Process(process.pid)
    return sum(member.memory_full_info().pss for member in [main_process, *main_process.children()]) / 2**20


def measure_streaming(arguments):
    files = [gzip.compress(to_pdb_bytes(chain), 1) for chain in sample_items(arguments, load_ecoli_chains(arguments))]
    sources = [BytesSource("x.pdb.gz", "x", len(file), file) for file in files]
    requests = (StreamRequest(id=str(index), request=Request(file=file)) for index, file in enumerate(files))
    embedded = measure_wall_seconds(lambda: foldcut.predict(sources, jobs=2))
    with start_server("structdomain", "--jobs", 2) as (process, addresses):
        streamed = measure_wall_seconds(lambda: list(open_stub(addresses).PredictStream(requests)))
        print(f"embedded {len(files) / embedded:.0f} chains/s, one stream {len(files) / streamed:.0f} chains/s")
        print(f"structdomain with 2 jobs: {measure_memory(process):.0f} MB")


def measure_latency(arguments):
    with start_server("structdomain", "web", "--web-listen=127.0.0.1:0", "--jobs", 2) as (_, addresses):
        stub, client = open_stub(addresses), foldcut.Client(addresses["listen"])
        for chain, runs in (
            (find_typical_chain(arguments), scale_count(arguments, 25)),
            (
                concatenate_chains(load_ecoli_chains(arguments), scale_count(arguments, 5000, 50)),
                scale_count(arguments, 2),
            ),
        ):
            request, file = Request(coordinates=encode_coordinates(chain)), to_pdb_bytes(chain)
            functions = {
                "embedded": partial(foldcut.predict, chain),
                "unary": partial(stub.Predict, request),
                "Client": partial(client.predict, chain),
                "web": partial(post_file, addresses, file),
            }
            # The calls alternate, since a shared machine's speed drifts.
            medians = np.median(
                [[measure_wall_seconds(function, runs) for function in functions.values()] for _ in range(runs)], axis=0
            )
            print(
                f"{len(chain)} residues:",
                ", ".join(f"{name} {1000 * seconds:.1f} ms" for name, seconds in zip(functions, medians, strict=True)),
            )


def measure_sequence_services(arguments):
    length, jobs = scale_count(arguments, 1000, 50), scale_count(arguments, 2)
    sequences = [
        concatenate_chains(load_ecoli_chains(arguments), length + index).sequence[index:] for index in range(3)
    ]
    for service, method_name in (("seqdomain", "predict"), ("features", "compute_features")):
        with (
            start_server(service, "--jobs", jobs) as (process, addresses),
            foldcut.Client(addresses["listen"]) as client,
        ):
            idle = measure_memory(process)
            getattr(client, method_name)(sequences)
            print(
                f"{service} with {jobs} jobs: {idle:.0f} MB idle, "
                f"{measure_memory(process):.0f} MB after three chains of {length:,} residues"
            )


def measure_overload(arguments):
    """The worker has one core, and the server's main process and the client share the other."""
    request = Request(coordinates=encode_coordinates(concatenate_chains(load_ecoli_chains(arguments), 500)))
    duration, burst = 60 * arguments.scale, scale_count(arguments, 200, 5)

    async def send_requests(stub, rate, process):
        status_counts, memory, calls, started = Counter(), [], set(), time.monotonic()

        async def send_request():
            try:
                await stub.Predict(request, timeout=60)
                status_counts["OK" if time.monotonic() - started < duration else "OK afterwards"] += 1
            except grpc.RpcError as error:
                status_counts[error.code().name] += 1

        for number in range(int(rate * duration) + 1):
            await asyncio.sleep(max(started + number / rate - time.monotonic(), 0))
            calls.add(task := asyncio.create_task(send_request()))
            task.add_done_callback(calls.discard)
            if number % int(10 * rate) == int(9 * rate):
                memory.append(round(measure_memory(process)))
        offered = rate * duration / (time.monotonic() - started)
        await asyncio.gather(*calls)
        return status_counts, memory, offered

    async def run_clients(process, addresses):
        stub = StructDomainServiceStub(grpc.aio.insecure_channel(addresses["listen"]))
        for _ in range(3):
            started = time.monotonic()
            await asyncio.gather(*(stub.Predict(request) for _ in range(burst)))
        capacity = burst / (time.monotonic() - started)
        status_counts, memory, offered = await send_requests(stub, 10 * capacity, process)
        throughput = status_counts["OK"] / duration
        print(f"capacity {capacity:.0f}/s, offered {offered:.0f}/s, throughput {throughput:.0f}/s")
        print(f"{dict(status_counts)}; MB every 10 s: {memory}")

    with start_server("structdomain", "--jobs", 1) as server:
        asyncio.run(run_clients(*server))


def measure_failover(arguments):
    chains = [
        replace(chain, id=str(index))
        for index, chain in enumerate((load_ecoli_chains(arguments) * 10)[: scale_count(arguments, 5000, 10)])
    ]
    with ExitStack() as stack:
        (killed, first), (restarted, second) = (
            stack.enter_context(start_server("structdomain", "--jobs", 1)) for _ in range(2)
        )
        result_ids = []
        for result in foldcut.Client(f"ipv4:{first['listen']},{second['listen']}").predict_iter(chains):
            result_ids.append(result.id if result.error is None else None)
            if len(result_ids) == len(chains) * 3 // 10:
                killed.kill()
            if len(result_ids) == len(chains) * 6 // 10:
                restarted.terminate()
                print("the restarted replica exited with", restarted.wait())
                stack.enter_context(start_server("structdomain", "--jobs", 1, "--listen", second["listen"]))
    print(f"{len(result_ids)} results; each once and in order: {result_ids == [chain.id for chain in chains]}")


def measure_rejections(arguments):
    valid_request = Request(file=get_example_path(arguments, "experimental/1aki.cif").read_bytes())
    messages = {
        "oversized": Request(file=bytes(65 * 2**20)).SerializeToString(),
        "malformed": b"\xff" * 2**20,
        "gzip bomb": Request(file=gzip.compress(bytes(2**26)) * 900).SerializeToString(),
    }
    with start_server("structdomain", "--jobs", 1) as (process, addresses):
        call = grpc.insecure_channel(addresses["listen"]).unary_unary("/foldcut.v1.StructDomainService/Predict")
        main_process = psutil.Process(process.pid)
        for member in [main_process, *main_process.children()]:
            limit = member.memory_info().data + 400 * 2**20
            member.rlimit(psutil.RLIMIT_DATA, (limit, limit))
        for name, message in messages.items():
            started = time.perf_counter()
            with suppress(grpc.RpcError):
                (future := call.future(message)).result()
            print(f"{name}: {future.code().name} in {time.perf_counter() - started:.2f} s: {future.details()}")
        print("afterwards:", open_stub(addresses).Predict(valid_request).chains[0].chopping)


def start_slow_upload(addresses):
    """Return a connection that has declared a body of 1 MB and sent 1,000 bytes."""
    host, _, port = addresses["web"].rpartition(":")
    connection = socket.create_connection((host, port))
    connection.sendall(b"POST /api/predict HTTP/1.1\r\nHost: foldcut\r\nContent-Length: 1000000\r\n\r\n" + bytes(1000))
    return connection


def open_narrow_channel(addresses):
    """Return a channel with its own connection and a minimal receive window."""
    options = {"grpc.http2.bdp_probe": 0, "grpc.http2.lookahead_bytes": 1024, "grpc.use_local_subchannel_pool": 1}
    return grpc.aio.insecure_channel(addresses["listen"], list(options.items()))


def measure_stalled_clients(arguments):
    """A normal client's latency and the server's memory, during slow uploads, stalled readers and idle streams."""
    chain = find_typical_chain(arguments)
    request, file = Request(coordinates=encode_coordinates(chain)), to_pdb_bytes(chain)
    large_request = StreamRequest(request=Request(coordinates=request.coordinates, details=True, name="x" * 4 * MIB))
    upload_count, reader_count, idle_count = (scale_count(arguments, count) for count in (64, 8, MAX_OPEN_CALLS + 100))
    bound = (5 * MAX_QUEUED_BYTES + 2 * MAX_OPEN_CALLS * MIB) / MIB  # as docs/operating.md states it

    async def run_clients(process, addresses):
        main_process, stub, sent, peak = psutil.Process(process.pid), open_stub(addresses), 0, 0.0

        async def measure_latencies():
            functions = partial(stub.Predict, request), partial(post_file, addresses, file)
            return [
                1000 * await asyncio.to_thread(measure_wall_seconds, function, scale_count(arguments, 300))
                for function in functions
            ]

        def iter_requests():
            nonlocal sent
            while True:
                sent += 1
                yield large_request

        await measure_latencies()  # so that the web page's workers have started
        baseline_latencies, before = await measure_latencies(), main_process.memory_info().rss / MIB
        channels = [open_narrow_channel(addresses) for _ in range(reader_count + 1)]
        idle = [StructDomainServiceStub(channels[0]).PredictStream() for _ in range(idle_count)]
        await asyncio.sleep(arguments.scale)
        readers = [StructDomainServiceStub(channel).PredictStream(iter_requests()) for channel in channels[1:]]
        sent_before = -1
        while sent > sent_before:  # until the server stops reading
            sent_before = sent
            for _ in range(scale_count(arguments, 20, 2)):
                await asyncio.sleep(0.1)
                peak = max(peak, main_process.memory_info().rss / MIB)
        uploads = [start_slow_upload(addresses) for _ in range(upload_count)]
        loaded_latencies = await measure_latencies()
        peak = max(peak, main_process.memory_info().rss / MIB)

        stalled_count, open_count = (sum(not call.done() for call in calls) for calls in (readers, idle))
        print(f"{upload_count} slow uploads, {stalled_count} stalled readers that sent {sent * 4:,} MiB,", end=" ")
        print(f"and {idle_count} idle streams, of which {open_count} stayed open")
        for name, baseline, loaded in zip(("unary", "web"), baseline_latencies, loaded_latencies, strict=True):
            print(f"{name}: {baseline:.1f} ms alone, {loaded:.1f} ms under load: {loaded / baseline:.2f} times")
        print(f"the main process: {before:.0f} MiB before, {peak:.0f} MiB at most; it may grow by {bound:,.0f} MiB")
        for upload in uploads:
            upload.close()
        await asyncio.gather(*(channel.close() for channel in channels))

    with start_server("structdomain", "web", "--web-listen=127.0.0.1:0", "--jobs", 2) as server:
        asyncio.run(run_clients(*server))


if __name__ == "__main__":
    run_parts(
        __doc__,
        [
            *(measure_streaming, measure_latency, measure_sequence_services, measure_overload, measure_failover),
            *(measure_rejections, measure_stalled_clients),
        ],
    )
