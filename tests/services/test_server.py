"""Servers under load, failure and shutdown. A worker is stopped with SIGSTOP to hold work in the queue."""

import asyncio
import json
import select
import shutil
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

import foldcut
from foldcut.core.envelope import Envelope
from foldcut.errors import DeadlineError, OverloadedError, UnavailableError
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY
from foldcut.io.sources import RecordSource
from foldcut.run.job import JobConfig
from foldcut.run.pool import Pool
from foldcut.run.tasks import Task
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictRequest as Request
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictStreamRequest as Item
from foldcut.v1.structdomain_pb2_grpc import StructDomainServiceStub
from foldcut_services.common.batcher import Batcher

from support.commands import find_hanging_searches, run_command, wait_until
from support.inputs import UBIQUITIN
from support.paths import DATA, EXAMPLE
from support.results import summarise_results

TRACE = DATA / "1ubi_ca.pdb.gz"
REQUEST = Request(file=TRACE.read_bytes())


def build_stub(server):
    return StructDomainServiceStub(grpc.insecure_channel(server.address))


def wait_for_depth(server, depth):
    wait_until(lambda: server.get_metric("foldcut_queue_depth") == depth)


def test_full_queue_rejects_unary_calls_throttles_streams_and_batches(serve):
    server = serve("structdomain", env={"FOLDCUT_MAX_QUEUE": "6"})
    stub = build_stub(server)
    with server.suspend_workers():
        queued_calls = [stub.Predict.future(REQUEST) for _ in range(6)]
        wait_for_depth(server, 6)
        stream = stub.PredictStream(Item(id=str(number), request=REQUEST) for number in range(20))
        assert stub.Predict.future(REQUEST).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert all(call.result().chains for call in queued_calls)
    assert sorted(int(item.id) for item in stream if item.response.chains) == list(range(20))
    assert server.get_metric("foldcut_batch_size_count") < server.get_metric("foldcut_batch_size_sum") == 26
    assert server.get_metric("foldcut_requests_total", "RESOURCE_EXHAUSTED") == 1


def test_expired_and_cancelled_requests_never_reach_a_worker(serve):
    server = serve("structdomain")
    stub, unblock = build_stub(server), threading.Event()

    def iter_items_then_block():
        yield Item(request=REQUEST)
        unblock.wait(60)

    with server.suspend_workers():
        running = stub.Predict.future(REQUEST)
        wait_for_depth(server, 1)
        abandoned = [stub.Predict.future(REQUEST), stub.PredictStream(iter_items_then_block())]
        wait_for_depth(server, 3)
        assert all(call.cancel() for call in abandoned)
        with foldcut.Client(server.address) as client, pytest.raises(DeadlineError):
            client.predict(TRACE, timeout=0.3)
        wait_for_depth(server, 1)
    unblock.set()
    assert running.result().chains
    assert server.get_metric("foldcut_batch_size_sum") == 1


def test_large_requests_do_not_block_small_ones():
    class SlowOnLarge(Pool):
        release = threading.Event()

        def execute(self, tasks):
            assert tasks[0].source.estimated_length < 100 or self.release.wait(60)
            return [Envelope(task.source, []) for task in tasks]

    async def main():
        with SlowOnLarge(2) as pool:
            batcher = Batcher("test", pool, batch_residues=50, large_residues=100)
            large, small = (Task(JobConfig(), RecordSource("x", "x", "M" * length)) for length in (5000, 10))
            waiting = [asyncio.create_task(batcher.run(large)) for _ in range(3)]
            await asyncio.wait_for(asyncio.gather(*(batcher.run(small) for _ in range(20))), 30)
            assert not any(task.done() for task in waiting)
            pool.release.set()
            await asyncio.gather(*waiting)

    asyncio.run(main())


def test_sigterm_finishes_the_work_in_flight(serve):
    server = serve("structdomain", "--health=127.0.0.1:0")
    health = health_pb2_grpc.HealthStub(grpc.insecure_channel(server.ready_record["health"]))
    workers = server.get_child_processes()
    with server.suspend_workers():
        calls = [build_stub(server).Predict.future(REQUEST) for _ in range(3)]
        wait_for_depth(server, 3)
        server.process.send_signal(signal.SIGTERM)
        wait_until(
            lambda: (
                health.Check(health_pb2.HealthCheckRequest(service="readiness")).status
                == health_pb2.HealthCheckResponse.NOT_SERVING
            )
        )
        assert (
            health.Check(health_pb2.HealthCheckRequest(service="liveness")).status
            == health_pb2.HealthCheckResponse.SERVING
        )
    assert all(call.result().chains for call in calls)
    assert server.process.wait(20) == 0
    assert [line["message"] for line in server.read_log()][-2:] == ["draining", "stopped"]
    assert not any(worker.is_running() for worker in workers)


def test_killed_workers_are_replaced(serve):
    server = serve("structdomain")
    for worker in server.get_child_processes():
        worker.kill()
    wait_until(
        lambda: all(
            worker.status() == "zombie" and worker.num_threads() == 1 for worker in server.get_child_processes()
        )
    )
    assert all(build_stub(server).Predict(REQUEST).chains for _ in range(3))


def test_replicas_share_load_and_broken_stream_resumes(serve):
    first, second = serve("structdomain"), serve("structdomain")
    inputs, results = [TRACE, EXAMPLE] * 150, []
    with foldcut.Client(f"ipv4:{first.address},{second.address}") as client:
        for result in client.predict_iter(inputs):
            results.append(result)
            if len(results) == 60:
                assert first.get_metric("foldcut_chains_total") > 0 < second.get_metric("foldcut_chains_total")
                for replica in (first, second):
                    replica.process.kill()
                    replica.process.wait()
                serve("structdomain", f"--listen={second.address}")
    assert summarise_results(results) == summarise_results(foldcut.predict(inputs[:2])) * 150


@pytest.mark.parametrize(("retry_for", "expected_attempts"), [(0, 1), (0.01, 10)])
def test_unary_call_is_retried_for_retry_for(retry_for, expected_attempts):
    """gRPC's policy makes five attempts, and the client repeats them until `retry_for` has passed."""
    attempts = []

    def reject_call(request, context):
        attempts.append(request)
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "full")

    handlers = {"Predict": grpc.unary_unary_rpc_method_handler(reject_call)}
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("foldcut.v1.StructDomainService", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with foldcut.Client(f"127.0.0.1:{port}", retry_for=retry_for) as client, pytest.raises(OverloadedError):
        client.predict(TRACE)
    server.stop(0)
    assert len(attempts) == expected_attempts


def test_port_in_use_is_an_error(server):
    process = run_command("structdomain", "--listen", server.address, "--jobs=1", program="foldcut-serve")
    assert process.returncode == 2
    assert "cannot listen" in process.stderr


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(serve, certificates, mutual):
    server = serve(
        "structdomain",
        "--tls-cert",
        certificates.cert,
        "--tls-key",
        certificates.key,
        *(["--tls-client-ca", certificates.ca] * mutual),
    )
    identity = ["--tls-cert", certificates.cert, "--tls-key", certificates.key] * mutual
    assert (
        run_command("predict", TRACE, "--server", server.address, "--tls-ca", certificates.ca, *identity).returncode
        == 0
    )
    for rejected_tls in [None, foldcut.Tls(), *[foldcut.Tls(certificates.ca)] * mutual]:
        with foldcut.Client(server.address, rejected_tls, retry_for=0) as client, pytest.raises(UnavailableError):
            client.predict(TRACE)


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = {}

    def Export(self, request, context):
        self.spans |= {
            span.name: span
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        }
        return trace_service_pb2.ExportTraceServiceResponse()


def test_distdom_across_two_services_with_a_trace_and_an_outage(serve):
    collector, receiver = Collector(), grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, receiver)
    tracing = f"--otlp-endpoint=http://127.0.0.1:{receiver.add_insecure_port('127.0.0.1:0')}"
    receiver.start()
    features = serve("features", tracing)
    seqdomain = serve("seqdomain", tracing, "--features", features.address, env={"OTEL_BSP_SCHEDULE_DELAY": "50"})
    with foldcut.Client(seqdomain.address, retry_for=0) as client:
        assert summarise_results(client.predict(UBIQUITIN, "distdom")) == summarise_results(
            foldcut.predict(UBIQUITIN, "distdom")
        )
        assert features.stop() == 0
        wait_until(lambda: len(collector.spans) == 2)
        caller, called = (
            collector.spans[f"foldcut.v1.{name}"] for name in ("SeqDomainService/Predict", "FeaturesService/Compute")
        )
        assert (called.trace_id, called.parent_span_id) == (caller.trace_id, caller.span_id)
        with pytest.raises(UnavailableError, match="features"):
            client.predict(UBIQUITIN, "distdom")
        assert client.predict(UBIQUITIN)[0].n_domains == 1
    receiver.stop(0)


@pytest.mark.usefixtures("isolated_cache", "hanging_psiblast")
def test_deadline_and_cancellation_stop_upstream_search(serve, databases):
    features = serve("features", "--blast-db", databases.blast)
    seqdomain = serve("seqdomain", "--features", features.address)

    async def main():
        async with foldcut.AsyncClient(seqdomain.address) as client:
            for timeout, expected_error in ((3, DeadlineError), (None, asyncio.CancelledError)):
                call = asyncio.create_task(client.predict(UBIQUITIN, "distdom", timeout=timeout))
                await asyncio.to_thread(wait_until, find_hanging_searches)
                if timeout is None:
                    call.cancel()
                with pytest.raises(expected_error):
                    await call
                wait_until(lambda: not find_hanging_searches())

    asyncio.run(main())


def test_servers_and_clients_reload_certificates(serve, tmp_path):
    files = foldcut.Tls(tmp_path / "ca.crt", tmp_path / "tls.crt", tmp_path / "tls.key")

    def renew_certificates():
        authority = trustme.CA()
        leaf = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(files.ca)
        leaf.cert_chain_pems[0].write_to_path(files.cert)
        leaf.private_key_pem.write_to_path(files.key)

    def perform_handshake():
        """Open a new connection that trusts only the current CA file."""
        context = ssl.create_default_context(cafile=files.ca)
        context.load_cert_chain(files.cert, files.key)
        context.set_alpn_protocols(["h2"])
        host, _, port = server.address.rpartition(":")
        with context.wrap_socket(socket.create_connection((host, port)), server_hostname=host) as connection:
            return connection.recv(1)

    renew_certificates()
    tls = "--tls-cert", files.cert, "--tls-key", files.key, "--tls-client-ca", files.ca
    server = serve("structdomain", *tls)
    with foldcut.Client(server.address, files, retry_for=20) as client:
        assert client.predict(TRACE)[0].n_domains == 1
        renew_certificates()
        assert perform_handshake()
        server.stop()  # so that the client cannot reuse its connection
        server = serve("structdomain", *tls, "--listen", server.address)
        assert client.predict(TRACE)[0].n_domains == 1


@pytest.fixture
def custom_model(tmp_path):
    """A directory with a copy of structnet, and a function that sets its version."""
    directory = tmp_path / "models"
    directory.mkdir()
    for path in SHIPPED_MODEL_DIRECTORY.glob("structnet.*"):
        shutil.copy(path, directory)

    def set_version(version):
        card = json.loads((directory / "structnet.json").read_text())
        (directory / "structnet.json").write_text(json.dumps(card | {"version": version}))

    set_version("first")
    return directory, set_version


def test_a_server_keeps_the_models_that_it_started_with(serve, custom_model):
    directory, set_version = custom_model
    server = serve("structdomain", "--model-dir", directory)
    set_version("second")
    for worker in server.get_child_processes():
        worker.kill()
    with foldcut.Client(server.address) as client:
        assert client.predict(TRACE)[0].segmentation.method == "structnet-first"
        assert client.info()["structdomain"]["methods"][0]["label"] == "structnet-first"


def test_a_run_keeps_the_models_that_it_started_with(custom_model):
    directory, set_version = custom_model
    results = foldcut.predict_iter([TRACE] * 300, model_dir=directory, jobs=1)
    methods = {next(results).segmentation.method}
    set_version("second")
    assert methods | {result.segmentation.method for result in results} == {"structnet-first"}
    assert foldcut.predict(TRACE, model_dir=directory)[0].segmentation.method == "structnet-second"


def test_version_variable_is_ignored_and_default_host_is_used(serve):
    environment = {"FOLDCUT_VERSION": "1.2.3", "FOLDCUT_DEFAULT_HOST": "127.0.0.2"}
    server = serve("structdomain", "--listen=:0", env=environment)
    assert server.address.startswith("127.0.0.2:")
    assert server.ready_record["metrics"].startswith("127.0.0.1:")
    assert build_stub(server).Predict(REQUEST).chains


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "dns:///localhost:{}"])
def test_loopback_bypasses_proxy(server, form):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = {"grpc_proxy": url, "https_proxy": url, "no_proxy": "", "no_grpc_proxy": ""}
        process = run_command(
            "predict", TRACE, "--server", form.format(server.address.rpartition(":")[2]), env=environment
        )
        assert process.returncode == 0, process.stderr
        assert select.select([proxy], [], [], 0)[0] == []
