"""Debian's Chromium and Firefox, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.commands import wait_until

PHONE_VIEWPORT = {"width": 375, "height": 700}
_CHROMIUM_FLAGS = [
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
BROWSERS = {
    "chromium": ("chromium", {"args": _CHROMIUM_FLAGS}),
    "firefox-esr": ("firefox", {"channel": "moz-firefox"}),  # a stock Firefox, through WebDriver BiDi
}
# Counts the pixels of a canvas that are not white, grey or black.
_COLOURED_PIXELS = """canvas => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const data = copy.getImageData(0, 0, canvas.width, canvas.height).data;
    return data.filter((red, index) => index % 4 == 0 && Math.abs(red - data[index + 2]) > 40).length;
}"""

expect.set_options(timeout=60_000)


@contextmanager
def launch_browser(program, downloads):
    """Yield the browser `program`, which saves files in the directory `downloads`."""
    kind, settings = BROWSERS[program]
    with sync_playwright() as playwright:
        browser = playwright[kind].launch(executable_path=shutil.which(program), downloads_path=downloads, **settings)
        yield browser
        browser.close()


@contextmanager
def open_monitored_page(browser, **settings):
    """Yield a new page of `browser`. Fail on a non-loopback request, a script error, a dialog or a CSP violation."""
    page, violations = browser.new_page(**settings), []
    page.set_default_timeout(60_000)
    local_prefixes = "http://127.0.0.1:", "file:", "data:", "blob:"
    page.on("request", lambda request: request.url.startswith(local_prefixes) or violations.append(request.url))
    page.on("pageerror", lambda error: violations.append(error))
    page.on("dialog", lambda dialog: violations.append(dialog))
    page.on("console", lambda message: "Content Security Policy" in message.text and violations.append(message.text))
    yield page
    page.close()
    assert not violations


def count_coloured_pixels(page):
    """Wait until the first 3D view of `page` is drawn, and return its number of coloured pixels."""
    page.locator(".viewer").first.scroll_into_view_if_needed()
    expect(page.locator(".viewer[data-drawn]").first).to_be_visible()
    return page.locator(".viewer canvas").first.evaluate(_COLOURED_PIXELS)


def download_file(control, downloads):
    """Click `control`, and return the name and the bytes of the file that is saved in the directory `downloads`."""
    if control.page.context.browser.browser_type.name == "chromium":
        with control.page.expect_download() as download:
            control.click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    def find_complete_files():  # in Firefox, Playwright emits no event for a script's download
        files = set(downloads.iterdir()) - existing_files
        return all(file.suffix != ".part" and file.exists() and file.stat().st_size for file in files) and files

    existing_files = set(downloads.iterdir())
    control.click()
    (file,) = wait_until(find_complete_files)
    return file.name, file.read_bytes()


def drop_files(page, files):
    """Drop `files`, a mapping from name to text, on `page`."""
    script = """files => {
        const dataTransfer = new DataTransfer();
        for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(script, files)
