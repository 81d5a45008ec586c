"""The gRPC API, against real servers."""

import asyncio
import gzip
import json
import subprocess

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import foldcut
from foldcut.errors import NotOfferedError
from foldcut.v1 import seqdomain_pb2, seqdomain_pb2_grpc, structdomain_pb2_grpc
from foldcut.v1.structdomain_pb2 import Coordinates
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictRequest as Request
from foldcut.v1.structdomain_pb2 import StructDomainServicePredictStreamRequest as Item

from support.commands import require_programs, run_command
from support.inputs import UBIQUITIN, build_polyubiquitin, format_pdb
from support.paths import BIN, DATA, EXAMPLE, FASTA, ROOT
from support.results import summarise_results

UBIQUITIN_PATH = DATA / "1ubi_ca.pdb.gz"
SequenceRequest = seqdomain_pb2.SeqDomainServicePredictRequest


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture(scope="module")
def stub(channel):
    return structdomain_pb2_grpc.StructDomainServiceStub(channel)


@pytest.fixture(scope="module")
def client(server):
    with foldcut.Client(server.address) as client:
        yield client


def get_error_status(call, request, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(request, timeout=60, **options)
    return raised.value.code().name, raised.value.details()


@pytest.mark.parametrize(
    ("inputs", "method"), [(DATA, "structnet"), (DATA, "hybrid"), (FASTA, "seqnet"), (FASTA, "distdom")]
)
def test_client_results_equal_in_process_results(client, inputs, method):
    remote, local = (
        predict([inputs, "missing.pdb"], method, details=True) for predict in (client.predict, foldcut.predict)
    )
    assert summarise_results(remote) == summarise_results(local)
    for part in ("boundary", "pair_map"):
        assert np.array_equal(
            getattr(remote[0].segmentation.details, part), getattr(local[0].segmentation.details, part)
        )


def test_features_equal_in_process_features(client):
    remote, local = (
        compute(UBIQUITIN)[0].chain.features for compute in (client.compute_features, foldcut.compute_features)
    )
    assert np.array_equal(remote.profile, local.profile)
    assert np.array_equal(remote.distances, local.distances)
    assert remote.sources == local.sources


def test_the_asyncio_client(server):
    async def main():
        async with foldcut.AsyncClient(f"dns:///{server.address}") as client:
            result_lists = await asyncio.gather(client.predict(EXAMPLE), client.predict(UBIQUITIN))
            return (
                [*result_lists[0], *result_lists[1]],
                [result async for result in client.predict_iter([EXAMPLE, UBIQUITIN])],
                await client.info(),
            )

    gathered, iterated, info = asyncio.run(main())
    assert summarise_results(iterated) == summarise_results(foldcut.predict([EXAMPLE, UBIQUITIN]))
    assert [result.segmentation for result in gathered] == [result.segmentation for result in iterated]
    assert info["structdomain"]["methods"][0] == {
        "name": "structnet",
        "label": gathered[0].segmentation.method,
        "max_residues": 40_000,
    }
    assert info["seqdomain"]["device"] in ("cpu", "cuda")


def test_each_method_goes_to_the_server_that_offers_it(server, serve):
    structure_server = serve("structdomain")
    assert (
        run_command("predict", DATA, FASTA, "--server", structure_server.address, "--server", server.address).stdout
        == run_command("predict", DATA, FASTA).stdout
    )
    with foldcut.Client(structure_server.address) as client, pytest.raises(NotOfferedError, match="seqdomain"):
        client.predict(UBIQUITIN)


def test_file_request_returns_chain_results(stub):
    response = stub.Predict(Request(file=EXAMPLE.read_bytes(), chains=["B", "Z"]))
    (local,) = foldcut.predict(EXAMPLE, chains="B")
    chain_b, unknown = response.chains
    assert (chain_b.chain, chain_b.chopping, chain_b.positions) == ("B", local.chopping, local.positions)
    assert (chain_b.domains[0].segments[0].first, chain_b.sequence_md5) == (1, local.chain.sequence_md5)
    assert unknown.error.code == grpc.StatusCode.INVALID_ARGUMENT.value[0]


def test_stream_items_fail_independently(stub, methylase):
    coordinates = Coordinates(sequence=methylase.sequence, xyz=methylase.coordinates.ravel(), numbers=range(-5, 322))
    requests = {
        "file": Request(file=EXAMPLE.read_bytes()),
        "bad": Request(file=b"<html>"),
        "coordinates": Request(coordinates=coordinates),
    }
    items = {
        item.id: item for item in stub.PredictStream(Item(id=id, request=request) for id, request in requests.items())
    }
    assert len(items["file"].response.chains) == 2
    assert items["bad"].error.message.startswith("bad: the file is an HTML")
    assert items["coordinates"].response.chains[0].chopping.startswith("-5-")


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (Request(), "neither a file nor coordinates"),
        (Request(file=str(EXAMPLE).encode()), "no atoms"),
        (Request(file=gzip.compress(bytes(2**20)) * 600), "limit of 512 MiB"),
        (Request(coordinates=Coordinates(sequence="A", xyz=[0, 0, 0]), pae_file=b"{}"), "pae_file needs file"),
        (Request(file=b"x", method="seqnet"), "unknown method"),
        (Request(coordinates=Coordinates(sequence="AA", xyz=[0, 0, 0])), "xyz has 3 values, expected 6"),
        (Request(coordinates=Coordinates(sequence="A", xyz=[0, float("nan"), 0])), "NaN"),
        (Request(coordinates=Coordinates(sequence="A" * 40_001, xyz=[0] * 120_003)), "limit of 40,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_an_invalid_argument(stub, request_, cause):
    request_.name = "mine"
    code, message = get_error_status(stub.Predict, request_)
    assert (code, message[:6]) == ("INVALID_ARGUMENT", "mine: ")
    assert cause in message


def test_oversized_malformed_and_compressed_messages_are_rejected(channel, stub, server):
    assert get_error_status(stub.Predict, Request(file=bytes(65 * 2**20)))[0] == "RESOURCE_EXHAUSTED"
    assert (
        get_error_status(channel.unary_unary("/foldcut.v1.StructDomainService/Predict"), b"\xff\xff\xff")[0]
        == "INVALID_ARGUMENT"
    )
    assert (
        get_error_status(stub.Predict, Request(file=bytes(2**20)), compression=grpc.Compression.Gzip)[0]
        == "UNIMPLEMENTED"
    )
    assert len(stub.Predict(Request(file=EXAMPLE.read_bytes())).chains) == 2


def test_a_sequence_request(channel, server):
    predict = seqdomain_pb2_grpc.SeqDomainServiceStub(channel).Predict
    (plain,) = predict(SequenceRequest(sequence=UBIQUITIN.lower() + "*\n", details=True)).chains
    assert (plain.length, len(plain.details.boundary), plain.method[:6]) == (76, 76, "seqnet")
    (aligned,) = predict(SequenceRequest(alignment=f">q\n{UBIQUITIN}\n>s\n-{UBIQUITIN[1:]}\n")).chains
    assert (aligned.method[:7], aligned.feature_sources["hmm"]) == ("distdom", "a3m")
    assert "DNA" in get_error_status(predict, SequenceRequest(sequence="ACGTACGTACGT"))[1]
    assert "L x 73" in get_error_status(predict, SequenceRequest(sequence=UBIQUITIN, features={"profile": b"1234"}))[1]
    assert UBIQUITIN[:12] not in server.log_path.read_text()


@pytest.mark.parametrize("text", ["P04637", "sp|P04637|P53_HUMAN", "human insulin", f"my protein\n{UBIQUITIN}"])
def test_text_that_the_command_line_rejects_is_no_sequence(channel, tmp_path, text):
    (tmp_path / "input.txt").write_text(text)
    assert foldcut.predict(tmp_path / "input.txt")[0].error
    predict = seqdomain_pb2_grpc.SeqDomainServiceStub(channel).Predict
    code, message = get_error_status(predict, SequenceRequest(sequence=text))
    assert (code, "not a sequence" in message, "header" in message) == ("INVALID_ARGUMENT", True, False)


def test_record_with_rare_residues_is_accepted(client):
    (result,) = client.predict(">selenopeptide\nMUUKGUEAK\n")
    assert (result.error, len(result.chain)) == (None, 9)


def test_info_and_responses_identify_the_reference_library(stub, channel, client):
    (local,) = foldcut.predict(UBIQUITIN_PATH, annotate=True)
    info = client.info()
    assert {
        info["structdomain"]["library"],
        info["seqdomain"]["library"],
        stub.Predict(Request(file=UBIQUITIN_PATH.read_bytes())).library,
        seqdomain_pb2_grpc.SeqDomainServiceStub(channel).Predict(SequenceRequest(sequence="HHHHHH")).library,
        client.predict(UBIQUITIN_PATH, annotate=True)[0].segmentation.library,
    } == {local.segmentation.library}
    assert "library" not in info["features"]


def test_embeddings_do_not_need_annotate(stub):
    (chain,) = stub.Predict(Request(file=UBIQUITIN_PATH.read_bytes(), options={"embeddings": True})).chains
    assert np.linalg.norm(chain.domains[0].embedding) == pytest.approx(1, abs=1e-3)


def test_groups_architecture_and_notes(stub, client, tmp_path):
    chain, _ = build_polyubiquitin(2, linker=12)  # The linker keeps the domains out of contact.
    pae = np.ones((len(chain), len(chain)), "<f4")
    file, pae_file = format_pdb(chain, chain.plddt).encode(), json.dumps({"pae": pae.tolist()}).encode()
    coordinates = Coordinates(
        sequence=chain.sequence, xyz=chain.coordinates.ravel(), plddt=chain.plddt, pae=pae.tobytes()
    )
    for fields, expected in [
        ({"file": file}, ("contacts", [1, 2])),
        ({"file": file, "pae_file": pae_file}, ("pae", [1, 1])),
        ({"coordinates": coordinates}, ("pae", [1, 1])),
    ]:
        (message,) = stub.Predict(Request(**fields, options={"annotate": True})).chains
        assert (message.group_source, [domain.group for domain in message.domains]) == expected
        assert message.architecture == "3.10.20.90~3.10.20.90"
    mismatched = Request(file=UBIQUITIN_PATH.read_bytes(), pae_file=pae_file, options={"annotate": True})
    assert get_error_status(stub.Predict, mismatched)[0] == "INVALID_ARGUMENT"
    assert stub.Predict(Request(file=file, options={"domains": 40})).chains[0].notes

    (tmp_path / "x.pdb").write_bytes(file)
    (tmp_path / "x_pae.json").write_bytes(pae_file)
    (remote,), (local,) = (predict(tmp_path, annotate=True) for predict in (client.predict, foldcut.predict))
    assert remote.as_dict() == local.as_dict()
    assert remote.segmentation.group_source == "pae"


def test_fragments_in_glob_order(stub):
    chain, _ = build_polyubiquitin(40, linker=12)  # 3,400 residues: 11 fragments, the last of full length
    files = {}
    for number, start in enumerate(range(0, len(chain) - 1200, 200), 1):
        span = slice(start, start + 1400)
        fragment = foldcut.Chain("", chain.sequence[span], "A", chain.coordinates[span] - chain.coordinates[start])
        ranges = f"   1  1400  UNP    Q8WZ42   TITIN_HUMAN  {start + 1:5}  {start + 1400:5}"
        text = f"TITLE     ALPHAFOLD\nDBREF  XXXX A {ranges}\n{format_pdb(fragment, chain.plddt[span])}"
        files[f"F{number}"] = text.encode()
    (message,) = stub.Predict(Request(fragments={"files": [files[name] for name in sorted(files)]})).chains
    assert (message.length, message.sequence_md5, len(message.notes)) == (3400, chain.sequence_md5, 1)
    assert len(stub.Predict(Request(fragments={"files": [files["F1"]]})).chains[0].notes) == 1
    assert "missing" in get_error_status(stub.Predict, Request(fragments={"files": [files["F1"], files["F11"]]}))[1]


def test_health_and_metrics(channel, stub, server):
    for name in ("", "liveness", "readiness", "foldcut.v1.FeaturesService"):
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name)).status == 1
    before = server.get_metric("foldcut_chains_total", "structdomain")
    stub.Predict(Request(file=EXAMPLE.read_bytes()))
    assert server.get_metric("foldcut_chains_total", "structdomain") == before + 2
    assert server.get_metric("foldcut_stage_seconds_total", "structdomain", 'stage="method"') > 0
    assert all(line.startswith(("#", "foldcut_")) for line in server.fetch_metrics().splitlines())


@require_programs("buf")
def test_the_api_is_lint_free_and_its_code_is_current(tmp_path):
    subprocess.run(["buf", "lint", ROOT / "protos"], check=True)
    subprocess.run([ROOT / "scripts" / "generate-protos", tmp_path], check=True, env={"PATH": f"{BIN}:/usr/bin:/bin"})
    fresh, committed = (
        {path.name: path.read_text() for path in (root / "foldcut" / "v1").glob("*.py*")}
        for root in (tmp_path, ROOT / "src")
    )
    assert fresh == committed
