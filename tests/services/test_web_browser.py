"""The web page in Chromium and Firefox, directly and behind nginx."""

import io
import json
import re
import socket
import subprocess
import urllib.request
import zipfile

import pytest
from playwright.sync_api import expect

import foldcut

from support.browsers import download_file, drop_files, open_monitored_page
from support.commands import parse_tsv, require_programs, wait_until
from support.inputs import UBIQUITIN, read_gzip_text
from support.marionette import run_privileged_script
from support.paths import DATA, ROOT
from support.result_factories import HTML_INJECTION
from support.server import find_free_port

UBIQUITIN_PATH = DATA / "1ubi_ca.pdb.gz"
UBIQUITIN_PDB = read_gzip_text(UBIQUITIN_PATH)
NGINX_CONFIG = """daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server { listen 127.0.0.1:%d; %s location /defaults/ { proxy_pass http://127.0.0.1:8080/; } }
}"""


@pytest.fixture
def page(browser, web_server):
    with open_monitored_page(browser, viewport={"width": 900, "height": 400}) as page:  # 3D views stay undrawn
        page.goto(f"http://{web_server.ready_record['web']}/")
        yield page


@pytest.fixture(scope="module")
def nginx_url(web_server, tmp_path_factory):
    """nginx on loopback, with the documented configuration at /foldcut/ and its defaults at /defaults/."""
    directory, port = tmp_path_factory.mktemp("nginx"), find_free_port()
    location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "web.md").read_text(), re.DOTALL)[1]
    config = (NGINX_CONFIG % (port, location)).replace("127.0.0.1:8080", web_server.ready_record["web"])
    (directory / "nginx.conf").write_text(config)

    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def get_selected_files(page):
    return page.locator("#selection li span")


def test_upload_download_and_change_method(page, downloads):
    page.set_input_files("[name=file]", [UBIQUITIN_PATH, DATA / "1A8O.cif.gz"])
    click_button(page, "Find domains")
    name, table = download_file(page.get_by_text("the chain table"), downloads)
    assert name == "1ubi_ca_and_1_more_structnet.tsv"
    assert [row["id"] for row in parse_tsv(table.decode())] == ["1ubi_ca", "1A8O"]
    page.select_option("[name=method]", "hybrid")
    click_button(page, "Find domains")
    expect(page.locator(".how").first).to_contain_text("Cut by hybrid")
    _, archive = download_file(page.get_by_text("the domain files"), downloads)
    assert zipfile.ZipFile(io.BytesIO(archive)).namelist()[0] == "1ubi_ca_and_1_more_hybrid/1ubi_ca_A_01.pdb"


def test_form_keeps_its_values_and_an_error_replaces_the_results(page):
    fasta = f">{HTML_INJECTION.replace(' ', '/')}</textarea>\n{UBIQUITIN[:30]}\n"
    page.fill("[name=sequences]", fasta)
    drop_files(page, {"picture.png": "\x89PNG\r\n\x1a\n\0", "ubi.pdb": UBIQUITIN_PDB})
    expect(get_selected_files(page)).to_have_text(["picture.png", "ubi.pdb"])
    click_button(page, "Find domains")
    expect(page.locator("h2")).to_contain_text(["onerror=alert(1)>", "picture", "ubi"])
    expect(page.get_by_role("alert")).to_contain_text("picture.png")
    page.fill("[name=sequences]", fasta * 201)
    click_button(page, "Find domains")
    expect(page.get_by_role("alert")).to_contain_text("limit of 200 sequences")  # the only alert
    expect(page.locator("#results")).to_be_empty()
    expect(page.locator("[name=sequences]")).to_have_value(fasta * 201)
    expect(get_selected_files(page)).to_have_count(2)


def test_drops_add_files_and_each_can_be_removed(page):
    drop_files(page, {"first.pdb": "outdated", "wrong.pdb": "wrong"})
    expect(get_selected_files(page)).to_have_count(2)
    drop_files(page, {"second.pdb": UBIQUITIN_PDB, "first.pdb": UBIQUITIN_PDB})
    expect(get_selected_files(page)).to_have_text(["first.pdb", "wrong.pdb", "second.pdb"])
    expect(page.locator("#selection")).to_contain_text("Replaced the earlier first.pdb")
    click_button(page, "Remove wrong.pdb")
    expect(page.get_by_role("button", name="Remove second.pdb")).to_be_focused()
    page.get_by_role("button", name="Find domains").press("Enter")
    expect(page.locator("h2")).to_contain_text(["first", "second"])
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator("#results")).to_be_focused()
    click_button(page, "Remove all")
    click_button(page, "Find domains")
    expect(page.get_by_role("alert")).to_contain_text("paste a sequence or choose a file first")
    expect(page.get_by_role("button", name="Find domains")).to_be_focused()


def test_file_changed_on_disk_must_be_chosen_again(page, tmp_path):
    path = tmp_path / "model.pdb"
    path.write_text("<html>")
    page.set_input_files("[name=file]", path)
    click_button(page, "Find domains")
    expect(page.get_by_role("alert")).to_contain_text("HTML")
    path.write_text(UBIQUITIN_PDB)
    click_button(page, "Find domains")
    expect(page.get_by_role("alert")).to_have_text("model.pdb has changed on disk since you chose it; choose it again")
    page.set_input_files("[name=file]", path)
    click_button(page, "Find domains")
    expect(page.locator(".facts")).to_contain_text("76 residues")


@pytest.mark.parametrize(("name", "remedy"), [("large.pdb", "gzip large.pdb"), ("large.zip", "send it in parts")])
def test_oversized_file_is_reported_until_it_is_removed(page, tmp_path, name, remedy):
    with (tmp_path / name).open("wb") as file:
        file.truncate(65 * 2**20)
    page.set_input_files("[name=file]", tmp_path / name)
    expect(page.get_by_role("alert")).to_contain_text(f"over the limit of 64 MiB; {remedy},")
    click_button(page, f"Remove {name}")
    expect(page.get_by_role("alert")).to_have_count(0)


class TestDirectoryDrop:
    # WebDriver cannot drag a directory in Firefox, so a synthetic drop carries Firefox's real entry for it.
    FIREFOX_SCRIPT = """async path => {
        const waitFor = async selector => {
            while (!document.querySelector(selector)) await new Promise(resolve => window.setTimeout(resolve, 50));
            return document.querySelector(selector);
        };
        const input = Object.assign(document.createElement("input"), { type: "file" });
        input.mozSetDndFilesAndDirectories([new window.Directory(path)]);
        const itemPrototype = window.wrappedJSObject.DataTransferItem.prototype;
        Components.utils.exportFunction(() => input.webkitEntries[0], itemPrototype, { defineAs: "webkitGetAsEntry" });
        const dataTransfer = new window.wrappedJSObject.DataTransfer();
        dataTransfer.items.add(new window.File([], "job"));
        document.body.dispatchEvent(new window.DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
        await waitFor("#selection li");
        document.querySelector("button.main").click();
        return (await waitFor("a[download$='_domains.tsv']")).href;
    }"""

    @pytest.fixture
    def directory(self, tmp_path):
        for name in "b/ranked_0.pdb", "a-2/ranked_0.pdb", "a/ranked_0.pdb", "1ubiA00":
            (tmp_path / "job" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "job" / name).write_text(UBIQUITIN_PDB)
        (tmp_path / "job" / "features.pkl").write_bytes(b"\x80\4")
        (tmp_path / "job" / "b" / "ranked_0_pae.json").write_text(json.dumps({"pae": [[1] * 76] * 76}))
        return tmp_path / "job"

    @staticmethod
    def check_domain_ids(table_url, directory):
        with urllib.request.urlopen(table_url) as table:
            rows = parse_tsv(table.read().decode())
        expected = [result.domain_rows()[0] for result in foldcut.predict(directory)]
        assert len(expected) == 4
        assert [(str(directory.parent / row["source"]), row["domain_id"]) for row in rows] == [
            (row["source"], row["domain_id"]) for row in expected
        ]

    @pytest.mark.parametrize("browser", [pytest.param("chromium", marks=require_programs("chromium"))], indirect=True)
    def test_ids_equal_the_python_apis(self, page, directory):
        data = {"items": [], "files": [str(directory)], "dragOperationsMask": 1}
        session = page.context.new_cdp_session(page)
        for event_type in "dragEnter", "dragOver", "drop":
            session.send("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 20, "data": data})
        expect(page.locator("#selection")).to_contain_text("Skipped 1 file")
        expect(get_selected_files(page).last).to_have_text("job/b/ranked_0_pae.json")
        click_button(page, "Find domains")
        self.check_domain_ids(page.get_by_text("the domain table").get_attribute("href"), directory)

    @require_programs("firefox-esr")
    def test_ids_equal_the_python_apis_in_firefox(self, web_server, directory, tmp_path):
        url = f"http://{web_server.ready_record['web']}/"
        table_url = run_privileged_script(tmp_path / "profile", url, self.FIREFOX_SCRIPT, str(directory))
        self.check_domain_ids(table_url, directory)


@require_programs("nginx")
def test_progress_and_cancel_behind_nginx(page, web_server, nginx_url):
    def count_cancelled_requests():
        return web_server.get_metric("foldcut_requests_total", 'status="499"')

    page.goto(f"{nginx_url}/foldcut/")
    drop_files(page, {"ubi.pdb": "REMARK\n" * 300_000 + UBIQUITIN_PDB})  # over nginx's default limit of 1 MiB
    expect(get_selected_files(page)).to_have_count(1)
    click_button(page, "Find domains")
    expect(page.locator("h2")).to_contain_text("ubi")
    initial_count = count_cancelled_requests()
    with web_server.suspend_workers():
        click_button(page, "Try the example")
        expect(page.locator("#progress")).to_contain_text("0 of 1 done")
        expect(page.get_by_role("button", name="Find domains")).to_be_disabled()
        click_button(page, "Cancel")
        wait_until(lambda: count_cancelled_requests() == initial_count + 1)
    expect(page.get_by_role("button", name="Try the example")).to_be_focused()
    expect(page.get_by_role("button", name="Find domains")).to_be_enabled()
    expect(page.locator("#results")).to_be_empty()


@require_programs("nginx")
def test_proxy_size_limit_is_named(page, nginx_url):
    page.goto(f"{nginx_url}/defaults/")
    drop_files(page, {"ubi.pdb": "REMARK\n" * 300_000})
    expect(get_selected_files(page)).to_have_count(1)
    click_button(page, "Find domains")
    expect(page.get_by_role("alert")).to_contain_text("too large for the proxy")


def test_methods_are_described(page):
    page.get_by_text("What are the methods?").click()
    expect(page.get_by_role("listitem").filter(has_text="needs a structure")).to_contain_text(["structnet", "hybrid"])
