"""Clients that stall, idle or disconnect, against real servers."""

import asyncio
import signal
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from foldcut.core.limits import MIB
from foldcut.errors import OverloadedError
from foldcut.v1 import features_pb2, features_pb2_grpc, seqdomain_pb2, seqdomain_pb2_grpc
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictRequest as Request
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictStreamRequest as Item
from foldcut.v1.structdomain_pb2_grpc import StructDomainServiceStub
from foldcut_services.common.admission import MAX_QUEUED_BYTES, Admission
from foldcut_services.common.call_limiter import MAX_OPEN_CALLS

from support.commands import wait_until
from support.inputs import UBIQUITIN
from support.paths import DATA

REQUEST = Request(file=(DATA / "1ubi_ca.pdb.gz").read_bytes())
NARROW_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


@contextmanager
def open_unread_stream(server, stub_class, name, items):
    """Open a stream on a new connection with a 1 KiB receive window, so unread responses stay on the server."""
    options = [*NARROW_WINDOW, ("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.address, options) as channel:
        yield getattr(stub_class(channel), name)(iter(items))


def get_buffered_bytes(server, kind):
    return server.get_metric("foldcut_held_bytes", kind)


def wait_until_idle(server):
    """Wait until the queue is empty and the request count is stable."""
    counts = []

    def is_steady():
        counts.append((server.get_metric("foldcut_requests_total"), server.get_metric("foldcut_queue_depth")))
        return len(set(counts[-8:])) == 1 and len(counts) > 8 and counts[-1][0] and not counts[-1][1]

    wait_until(is_steady, interval=0.03)


def test_stalled_reader_retains_responses_but_not_requests(serve):
    server = serve("structdomain")
    server_process = psutil.Process(server.process.pid)
    initial_rss = server_process.memory_info().rss
    request = Request(file=REQUEST.file, name="x" * 8 * MIB, details=True)
    items = (Item(id=str(number), request=request) for number in range(80))
    with open_unread_stream(server, StructDomainServiceStub, "PredictStream", items) as stream:
        wait_until_idle(server)
        assert get_buffered_bytes(server, "requests") == 0 < get_buffered_bytes(server, "answers")
        assert (
            server_process.memory_info().rss - initial_rss < MAX_QUEUED_BYTES
        )  # the 64 requests processed total twice that
        assert StructDomainServiceStub(grpc.insecure_channel(server.address)).Predict(REQUEST, timeout=60).chains
        assert sorted(int(item.id) for item in stream if item.response.chains) == list(range(80))
    wait_until(lambda: get_buffered_bytes(server, "answers") == 0)


def test_oldest_unread_responses_are_evicted(serve):
    server, length = serve("features"), 1500
    # With every part supplied, no network runs, and each response is as large as these distances.
    distances = np.abs(np.subtract.outer(np.arange(length), np.arange(length))).astype("<f4") * 3.8
    sequence = (UBIQUITIN * 20)[:length]
    request = features_pb2.FeaturesServiceComputeRequest(
        alignment=f">q\n{sequence}\n", features={"distances": distances.tobytes()}
    )
    items = [features_pb2.FeaturesServiceComputeStreamRequest(id=str(number), request=request) for number in range(6)]
    workers = server.get_child_processes()
    with ExitStack() as stack:
        streams = []
        for _ in range(6):
            for worker in workers:
                worker.suspend()
            stream = open_unread_stream(server, features_pb2_grpc.FeaturesServiceStub, "ComputeStream", items)
            streams.append(stack.enter_context(stream))
            wait_until(lambda: server.get_metric("foldcut_queue_depth") == len(items))
            for worker in workers:
                worker.resume()
            wait_until(lambda: server.get_metric("foldcut_queue_depth") == 0)
        assert MAX_QUEUED_BYTES / 2 < get_buffered_bytes(server, "answers") <= MAX_QUEUED_BYTES
        first, last = ([item.error.code for item in stream] for stream in (streams[0], streams[-1]))
    assert sorted(first) == [0] + [grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]] * 5
    assert last == [0] * 6


def test_bytes_awaiting_admission_are_bounded():
    async def main():
        admission = Admission(1)
        admission.acquire_nowait(1)
        waiting = asyncio.create_task(admission.acquire(MAX_QUEUED_BYTES))
        await asyncio.sleep(0)
        with pytest.raises(OverloadedError):
            await admission.acquire(1)
        admission.release(1)
        await waiting
        assert admission.in_flight_bytes == MAX_QUEUED_BYTES

    asyncio.run(main())


def test_an_id_has_a_limit(server):
    (item,) = StructDomainServiceStub(grpc.insecure_channel(server.address)).PredictStream(
        iter([Item(id="x" * MIB, request=REQUEST)])
    )
    assert "limit of 4,096" in item.error.message
    assert len(item.id) == 4096


@pytest.mark.parametrize(("rpc", "kind"), [("PredictStream", "stream_stream"), ("Predict", "stream_unary")])
def test_idle_calls_are_evicted(server, rpc, kind):
    async def main():
        async with grpc.aio.insecure_channel(server.address) as channel:
            path, excess_count = f"/foldcut.v1.StructDomainService/{rpc}", 100
            idle = [getattr(channel, kind)(path)() for _ in range(MAX_OPEN_CALLS + excess_count)]
            await asyncio.to_thread(wait_until, lambda: sum(call.done() for call in idle) == excess_count)
            assert {await call.code() for call in idle if call.done()} == {grpc.StatusCode.UNAVAILABLE}

            stub, liveness = StructDomainServiceStub(channel), health_pb2.HealthCheckRequest(service="liveness")
            health = await health_pb2_grpc.HealthStub(channel).Check(liveness, timeout=60)
            assert health.status == health_pb2.HealthCheckResponse.SERVING
            assert (await stub.Predict(REQUEST, timeout=60)).chains
            items = [item async for item in stub.PredictStream(iter([Item(request=REQUEST)]), timeout=60)]
            assert items[0].response.chains

    asyncio.run(main())


def test_cancelled_request_frees_its_worker(serve):
    server = serve("seqdomain")
    predict = seqdomain_pb2_grpc.SeqDomainServiceStub(grpc.insecure_channel(server.address)).Predict
    workers = server.get_child_processes()
    abandoned = predict.future(seqdomain_pb2.SeqDomainServicePredictRequest(sequence=UBIQUITIN * 500))
    wait_until(lambda: server.get_metric("foldcut_batch_size_count") == 1)
    abandoned.cancel()
    # Padded with spaces, it goes to the queue for large requests, and costs little.
    assert predict(seqdomain_pb2.SeqDomainServicePredictRequest(sequence=UBIQUITIN + " " * 800), timeout=120).chains
    assert sorted(worker.is_running() for worker in workers) == [False, True]
    assert server.get_metric("foldcut_batch_size_count") == 2
    assert [line for line in server.read_log() if line["level"] != "info"] == []


def count_bytes_in_transit(port):
    """Return the bytes that the kernel holds for the loopback server on `port`, in both ends' queues."""
    total = 0
    for path in Path("/proc/net").glob("tcp*"):
        for _, local, remote, _, queues, *_ in map(str.split, path.read_text().splitlines()[1:]):
            sent, received = (int(size, 16) for size in queues.split(":"))
            total += sent * remote.endswith(f":{port:04X}") + received * local.endswith(f":{port:04X}")
    return total


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_sigterm_completes_calls_already_sent(serve):
    server = serve("structdomain")
    stub = StructDomainServiceStub(grpc.insecure_channel(server.address))
    stub.Predict(REQUEST)
    server.process.send_signal(signal.SIGSTOP)  # so that they are all sent initial_rss it sees one
    # The requests must fit in HTTP/2's initial window of 64 KiB, which a stopped server cannot extend.
    request = Request(name="x" * 250, coordinates={"sequence": "A", "xyz": [0, 0, 0]})
    calls = [stub.Predict.future(request) for _ in range(200)]
    # The client writes from a background thread, which a busy machine may delay.
    port = int(server.address.rpartition(":")[2])
    wait_until(lambda: count_bytes_in_transit(port) > 200 * request.ByteSize(), interval=0.2)
    server.process.send_signal(signal.SIGTERM)
    server.process.send_signal(signal.SIGCONT)
    assert {call.code() for call in calls} == {grpc.StatusCode.OK}
    assert server.process.wait(60) == 0


def test_idle_streams_do_not_delay_shutdown(serve):
    server, unblock = serve("structdomain", "--grace=600"), threading.Event()

    def iter_items_then_block():
        yield Item(request=REQUEST)
        unblock.wait(120)

    with grpc.insecure_channel(server.address) as channel:
        stream = StructDomainServiceStub(channel).PredictStream(iter_items_then_block())
        health_watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(stream).response.chains
        assert next(health_watch).status == health_pb2.HealthCheckResponse.SERVING
        assert server.stop() == 0
        assert (stream.code(), stream.details()) == (
            grpc.StatusCode.UNAVAILABLE,
            "idle call evicted: the server is shutting down",
        )
    unblock.set()
    assert {record["level"] for record in server.read_log()} == {"info"}
