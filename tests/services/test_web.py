"""The web service over HTTP. test_web_browser.py tests the page."""

import asyncio
import base64
import gzip
import io
import json
import re
import socket
import ssl
import urllib.error
import urllib.parse
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import psutil
import pytest
import trustme
from starlette.requests import Request

from foldcut.errors import OverloadedError
from foldcut_services.web import request_body

from support.commands import run_command
from support.inputs import UBIQUITIN, build_polyubiquitin, build_tar, build_zip, format_pdb
from support.paths import DATA, EXAMPLE

UBIQUITIN_PDB_GZ = (DATA / "1ubi_ca.pdb.gz").read_bytes()


def send_post(server, content, query="", path="api/predict", headers=None):
    """Return the response's status and text."""
    request = urllib.request.Request(f"http://{server.ready_record['web']}/{path}?{query}", content, headers or {})
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def send_files(server, files):
    """Post `files`, given as {name: content}, as a multipart form."""
    header = b'--BOUNDARY\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
    body = b"".join(header % name.encode() + content + b"\r\n" for name, content in files.items()) + b"--BOUNDARY--"
    return send_post(server, body, headers={"Content-Type": "multipart/form-data; boundary=BOUNDARY"})


def fetch_results(server, content, query=""):
    status, text = send_post(server, content, query)
    assert status == 200, text
    return json.loads(text)["results"]


def test_json_endpoint_returns_jsonl_records(web_server):
    lines = run_command(
        "predict", EXAMPLE.name, "--chain", "B", "--format", "jsonl", cwd=EXAMPLE.parent
    ).stdout.splitlines()
    assert fetch_results(web_server, EXAMPLE.read_bytes(), f"name={EXAMPLE.name}&chain=B") == list(
        map(json.loads, lines)
    )


def test_urlencoded_form(web_server):
    form = urllib.parse.urlencode({"sequences": f">one\n{UBIQUITIN}\n>two\n{UBIQUITIN}", "boundaries": "true"})
    assert [(record["id"], len(record["boundary"])) for record in fetch_results(web_server, form.encode())] == [
        ("one", 76),
        ("two", 76),
    ]


@pytest.mark.parametrize("pack", [build_zip, partial(build_tar, mode="w:gz")], ids=["zip", "tar.gz"])
def test_predictor_archive(web_server, pack):
    members = {
        "job/model_0.pdb": gzip.decompress(UBIQUITIN_PDB_GZ),
        "job/broken.cif": b"<html>",
        "job/model_1.pdb.gz": UBIQUITIN_PDB_GZ,
    }
    archive = pack(members | {"job/scores.json": b"{}", "terms_of_use.md": b"# Terms"})
    failed_by_id = [(record["id"], bool(record["error"])) for record in fetch_results(web_server, archive, "name=job")]
    assert failed_by_id == [("model_0", False), ("broken", True), ("model_1", False)]
    assert "Skipped 2 files" in send_post(web_server, archive, path="")[1]


@pytest.mark.parametrize(
    ("query", "content", "cause"),
    [
        pytest.param("", lambda: b"", "empty", id="empty"),
        pytest.param("", lambda: str(EXAMPLE).encode(), "not a sequence", id="path"),
        pytest.param("", lambda: b">a\nMKV\n" * 201, "limit of 200 sequences", id="too many"),
        pytest.param("method=features", lambda: b"MKV", "unknown method", id="method"),
        pytest.param("name=a.pdb.gz", lambda: gzip.compress(bytes(2**20)) * 600, "limit of 512 MiB", id="too large"),
        pytest.param("", lambda: build_zip({"a.fa.gz": gzip.compress(bytes(2**20)) * 600}), "512 MiB", id="gz in zip"),
        pytest.param("", lambda: build_zip({"a.pdb": bytes(129 * 2**20)}), "128 MiB", id="large member"),
        pytest.param("", lambda: build_tar({f"{index}": b"" for index in range(10_001)}), "10,000 files", id="members"),
        pytest.param(
            "",
            lambda: build_zip({"a.zip": build_zip({"a.pdb.gz": UBIQUITIN_PDB_GZ})}),
            "archive is nested",
            id="nested",
        ),
        pytest.param("", lambda: build_zip({"notes.txt": b"hello"}), "holds no structure", id="no protein"),
        pytest.param("name=a.zip", lambda: build_zip({"a.pdb.gz": UBIQUITIN_PDB_GZ})[:-30], "corrupt", id="truncated"),
    ],
)
def test_invalid_upload_reports_cause(web_server, query, content, cause):
    status, text = send_post(web_server, content(), query)
    assert status == 400
    assert cause in json.loads(text)["error"]


def test_oversized_content_length_is_rejected(web_server):
    status, text = send_post(web_server, b"MKV", headers={"Content-Length": str(65 * 2**20)})
    assert (status, json.loads(text)) == (413, {"error": request_body.PAYLOAD_TOO_LARGE_MESSAGE})


def test_compared_methods_have_distinct_download_names(web_server):
    page = send_post(web_server, UBIQUITIN_PDB_GZ, "name=ubi.pdb.gz&compare=hybrid", path="")[1]
    downloads = dict(re.findall(r'<a download="(.*?)" href="data:.*?,(.*?)"', page))
    suffixes = ".tsv", "_domains.tsv", ".zip"
    assert list(downloads) == [f"ubi_{method}{end}" for method in ("structnet", "hybrid") for end in suffixes]
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(downloads["ubi_hybrid.zip"])))
    assert archive.namelist() == ["ubi_hybrid/ubi_A_01_hybrid.pdb"]


def test_comparison_runs_each_method_once_for_each_input(web_server):
    archive = build_zip({"ubi.pdb.gz": UBIQUITIN_PDB_GZ, "peptide.fasta": ">peptide\nHHHHHH", "broken.pdb": "<html>"})
    _, lines = send_post(web_server, archive, "compare=seqnet", path="", headers={"Accept": "application/x-ndjson"})
    *_, progress, response = map(json.loads, lines.splitlines())
    assert progress["total"] == 5
    assert re.findall(r"Cut by (\w+)", response["html"]) == ["structnet", "seqnet", "seqnet"]
    assert response["html"].count('role="alert"') == 1


@pytest.mark.parametrize("pack", [build_zip, partial(build_tar, mode="w:gz"), None], ids=["zip", "tar.gz", "files"])
def test_pae_file_beside_its_structure_determines_groups(web_server, pack):
    chain, _ = build_polyubiquitin(2, linker=12)
    pae = json.dumps({"pae": np.ones((len(chain), len(chain))).tolist()})
    files = {"x_model_0.pdb": format_pdb(chain, chain.plddt).encode(), "x_full_data_0.json": pae.encode()}
    status, text = send_post(web_server, pack(files)) if pack else send_files(web_server, files)
    (record,) = json.loads(text)["results"]
    assert (status, record["group_source"], [domain["group"] for domain in record["domains"]]) == (200, "pae", [1, 1])


def test_directory_is_read_in_the_command_lines_order(web_server):
    paths = ["z.pdb", "job/a/x.pdb", "job/a-2/x.pdb", "job/b.pdb", "a.pdb"]
    _, text = send_files(web_server, {paths[index]: UBIQUITIN_PDB_GZ for index in (0, 3, 2, 1, 4)})
    assert [record["source"] for record in json.loads(text)["results"]] == paths


def test_skipped_ligand_record_is_counted(web_server):
    assert "Skipped 1 record" in send_post(web_server, b">A|protein\nHHHHHH\n>B|ccd\nATP\n", path="")[1]


def test_encrypted_zip_is_named_as_such(web_server):
    archive = bytearray(build_zip({"a.pdb.gz": UBIQUITIN_PDB_GZ}))
    archive[archive.rindex(b"PK\1\2") + 8] |= 1  # the directory entry's encryption flag
    status, text = send_post(web_server, bytes(archive))
    assert (status, "is encrypted" in text, "ZipInfo" in text) == (400, True, False)


def test_the_example(web_server):
    page = send_post(web_server, b"example=1", path="")[1]
    assert re.findall("<h2>3hsy <span>chain (.)", page) == ["A", "B"]


def test_failed_method_keeps_other_methods_result(web_server):
    status, page = send_post(web_server, UBIQUITIN.encode(), "method=hybrid&compare=seqnet", path="")
    assert status == 200
    assert "Cut by seqnet" in page and re.search('role="alert">[^<]*structure', page)


def test_form_is_refilled_without_scripts(web_server):
    status, page = send_post(web_server, b"sequences=%3C/textarea%3EMKV&method=distdom&compare=nothing", path="")
    assert status == 400
    assert "&lt;/textarea&gt;MKV</textarea>" in page and '<option value="distdom" selected>' in page


class TestSlowUploads:
    def test_other_requests_are_not_blocked(self, web_server):
        host, _, port = web_server.ready_record["web"].rpartition(":")
        with ExitStack() as stack:
            for _ in range(32):
                slow = stack.enter_context(socket.create_connection((host, port)))
                slow.sendall(b"POST /api/predict HTTP/1.1\r\nHost: a\r\nContent-Length: 9000\r\n\r\n" + b"A" * 1000)
            assert fetch_results(web_server, UBIQUITIN_PDB_GZ)[0]["length"] == 76

    @staticmethod
    def start_upload(reader, size, *, stalls):
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": bytes(size), "more_body": stalls})
        request = Request({"type": "http", "headers": [], "query_string": b""}, messages.get)
        return asyncio.ensure_future(reader.read_form(request))

    def test_stalled_upload_times_out(self, monkeypatch):
        async def stall():
            await self.start_upload(request_body.BodyReader(), 1000, stalls=True)

        monkeypatch.setattr(request_body, "_IDLE_TIMEOUT_SECONDS", 0.01)
        with pytest.raises(request_body.UploadTimeoutError, match="stalled after 1,000 bytes"):
            asyncio.run(stall())

    def test_capacity_is_reserved_for_small_uploads_and_released(self):
        async def fill_reader():
            reader, large = request_body.BodyReader(), 3 * 2**20
            stalled = [self.start_upload(reader, request_body.MAX_MESSAGE_BYTES, stalls=True) for _ in range(4)]
            with pytest.raises(OverloadedError):
                await self.start_upload(reader, large, stalls=False)
            assert (await self.start_upload(reader, 1000, stalls=False)).files
            stalled[0].cancel()
            assert (await self.start_upload(reader, large, stalls=False)).files

        asyncio.run(fill_reader())


def test_unresponsive_service_fails_only_its_own_inputs(serve):
    service = serve("structdomain")
    web_server = serve("web", "--server", service.address)
    assert fetch_results(web_server, UBIQUITIN_PDB_GZ)[0]["length"] == 76
    assert service.get_metric("foldcut_residues_total") == 76
    expected_message = "the structdomain service is unavailable; try again later, or tell this page's operator"

    psutil.Process(service.process.pid).suspend()
    with ThreadPoolExecutor(12) as executor:
        responses = list(executor.map(lambda _: send_post(web_server, UBIQUITIN_PDB_GZ), range(12)))
    assert {status for status, _ in responses} == {503}
    assert {(expected_message in text, "the queue is full" in text) for _, text in responses} == {
        (True, False),
        (False, True),
    }

    service.process.kill()
    structure, sequence = fetch_results(
        web_server, build_zip({"a.pdb.gz": UBIQUITIN_PDB_GZ, "b.fasta": f">b\n{UBIQUITIN}"})
    )
    assert structure["error"].endswith(expected_message)
    assert sequence["n_domains"] == 1


def test_renewed_certificate_is_reloaded(serve, tmp_path):
    def renew_certificate():
        authority, context = trustme.CA(), ssl.create_default_context()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
        authority.configure_trust(context)
        return context

    def fetch_status(context):
        with urllib.request.urlopen(f"https://{web_server.ready_record['web']}/", context=context) as response:
            return response.status

    first = renew_certificate()
    web_server = serve("web", "--tls-cert", tmp_path / "tls.pem", "--tls-key", tmp_path / "tls.pem")
    assert fetch_status(first) == 200
    second = renew_certificate()
    assert fetch_status(second) == 200
    (tmp_path / "tls.pem").write_text("half written")
    assert fetch_status(second) == 200
