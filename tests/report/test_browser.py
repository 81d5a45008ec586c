"""The interactive behaviour of the report, in Chromium and Firefox."""

import re
import struct
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

import foldcut
from foldcut.core.domains import Alternative
from foldcut.report.labels import DASH

from support.browsers import (
    PHONE_VIEWPORT,
    count_coloured_pixels,
    download_file,
    open_monitored_page,
)
from support.commands import require_programs, wait_until
from support.inputs import read_chain
from support.paths import DATA
from support.result_factories import (
    HTML_INJECTION,
    IMMUNOGLOBULINS,
    add_segmentation,
    build_methylase_result,
    build_partly_classified_result,
    build_polyubiquitin_result,
    build_result,
    render_report,
    set_domain_fields,
)

UBIQUITIN_FILE = DATA / "1ubi_ca.pdb.gz"
_COUNT_OVERFLOWING = "elements => elements.filter(element => element.scrollWidth > element.clientWidth).length"
_COUNT_LINES = """elements => elements.map(element => Math.round(
    element.getBoundingClientRect().height / parseFloat(getComputedStyle(element).lineHeight)))"""
# Headless Firefox has no WebGL, and does not accept synthetic touch events.
only_chromium = pytest.mark.parametrize(
    "browser", [pytest.param("chromium", marks=require_programs("chromium"))], indirect=True
)


@pytest.fixture
def page(browser):
    with open_monitored_page(browser) as page:
        yield page


@pytest.fixture
def open_report(page, tmp_path):
    def render_and_open(*results):
        (tmp_path / "report.html").write_text(render_report(*results))
        page.goto((tmp_path / "report.html").as_uri())

    return render_and_open


def remove_coordinates(result):
    """Return `result` without a 3D view, which is slow to draw without a GPU."""
    return replace(result, chain=replace(result.chain, coordinates=None))


def click_button(page, name):
    page.get_by_role("button", name=name).first.click()


class TestReport:
    def test_figure_downloads_as_svg_and_png(self, page, open_report, downloads):
        open_report(remove_coordinates(build_polyubiquitin_result(21)))
        name, svg = download_file(page.get_by_role("button", name="SVG"), downloads)
        figure = ElementTree.fromstring(svg)
        assert name == "beads_A_structnet.svg"
        assert f"Domain 21 · 1601{DASH}1673" in "".join(figure.itertext())
        name, png = download_file(page.get_by_role("button", name="PNG"), downloads)
        assert name == "beads_A_structnet.png"
        assert struct.unpack(">II", png[16:24]) == (3 * int(figure.get("width")), 3 * int(figure.get("height")))

    def test_hovering_over_a_curve_shows_the_residue_and_highlights_its_domain(self, page, open_report):
        open_report(remove_coordinates(build_polyubiquitin_result(2)))
        curve, tooltip = page.locator(".curve.plddt"), page.locator("#tooltip")
        residue_width = curve.bounding_box()["width"] / 160
        curve.hover(position={"x": 80.5 * residue_width, "y": 20})
        expect(tooltip).to_contain_text(f"Met 81 · boundary probability 0.25 · pLDDT 92.0\nDomain 2 · 81{DASH}153")
        expect(page.locator("tr.highlighted th")).to_have_text("2")
        curve.hover(position={"x": 75.5 * residue_width, "y": 20})
        expect(tooltip).to_contain_text("Gly 76 · pLDDT 30.0 · masked\nDisordered")

    def test_commands_are_copied(self, page, open_report):
        open_report(build_methylase_result())
        page.get_by_text("Colour it the same").click()
        click_button(page, "Copy")
        page.evaluate("document.body.append(document.createElement('textarea'))")
        page.locator("textarea").press("Control+v")
        expect(page.locator("textarea")).to_have_value(re.compile("select 3mht_A_02, model 3mht and"))

    def test_phone_layout_numbers_every_domain_without_overflow(self, page, open_report):
        page.set_viewport_size(PHONE_VIEWPORT)
        open_report(
            remove_coordinates(build_polyubiquitin_result(12)), remove_coordinates(build_polyubiquitin_result(40))
        )
        expect(page.locator(".box tspan:visible")).to_have_count(52)
        expect(page.get_by_role("button", name="Confidence")).to_be_in_viewport(ratio=1)
        assert page.get_by_role("button", name="Confidence").bounding_box()["height"] >= 44
        expect(page.locator(".scroll-hint:visible")).to_have_count(1)
        assert page.locator("html, section, table").evaluate_all(_COUNT_OVERFLOWING) == 0

    def test_phone_layout_explains_the_columns_and_keeps_swatches_with_their_ranges(self, page, open_report):
        page.set_viewport_size(PHONE_VIEWPORT)
        result = remove_coordinates(build_partly_classified_result())
        alternative = Alternative(tuple(((start, start + 20),) for start in range(0, 240, 20)), 0.4)
        open_report(replace(result, segmentation=replace(result.segmentation, alternatives=(alternative,))))
        expect(page.locator(".facts")).to_contain_text("expected overlap with the true domains")
        page.get_by_text("What the columns mean").click()
        expect(page.get_by_text("root-mean-square distance")).to_be_visible()
        assert set(page.locator(".alternative .domain").evaluate_all(_COUNT_LINES)) == {1}
        assert page.locator("html, section, table").evaluate_all(_COUNT_OVERFLOWING) == 0

    def test_headings_of_a_long_table_stay_visible(self, page, open_report):
        open_report(remove_coordinates(build_polyubiquitin_result(40)))
        page.locator(".domains tbody tr").last.hover()
        expect(page.locator(".domains tbody tr").first).not_to_be_in_viewport()
        expect(page.locator(".domains thead")).to_be_in_viewport(ratio=0.9)

    def test_highlighting_does_not_strike_out_other_numbers(self, page, open_report):
        open_report(remove_coordinates(build_methylase_result()))
        page.locator(".domains tbody tr").first.click()
        count_shapes_behind = """number => {
            const { x, y, width, height } = number.getBoundingClientRect();
            const elements = document.elementsFromPoint(x + width / 2, y + height / 2);
            return elements.filter(({ tagName }) => tagName == "rect").length;
        }"""
        assert page.locator(".box:not(.highlighted) tspan:visible").evaluate(count_shapes_behind) == 1

    def test_pae_matrix_outlines_each_domain(self, page, open_report):
        result = remove_coordinates(build_partly_classified_result())
        open_report(replace(result, chain=replace(result.chain, pae=np.zeros((240, 240), np.float32))))
        page.locator(".domains tbody tr").nth(1).hover()
        expect(page.locator(".pae [data-item]")).to_have_count(3)
        get_extent = "path => ['x', 'y', 'width', 'height'].map(key => path.getBBox()[key])"
        assert page.locator(".pae path.highlighted").evaluate(get_extent) == [80, 80, 73, 73]

    def test_missing_webgl_shows_a_message_and_keeps_highlighting(self, page, open_report):
        page.add_init_script(
            "HTMLCanvasElement.prototype.getContext = OffscreenCanvas.prototype.getContext = () => null"
        )
        open_report(build_polyubiquitin_result(2))
        expect(page.locator(".viewer")).to_contain_text("needs WebGL")
        page.locator(".domains tbody tr").last.hover()
        expect(page.locator(".box.highlighted tspan:visible")).to_have_text("2")


@pytest.fixture(scope="module")
def long_report_url(tmp_path_factory):
    """A report of 216 rows: three pages, with compressed sections."""
    chain = replace(read_chain(UBIQUITIN_FILE), coordinates=None)

    def build_single_domain(directory="models", confidence=0.9, **changes):
        return add_segmentation(build_result(replace(chain, **changes), directory), [(0, 76)], confidence=confidence)

    antibody = add_segmentation(
        build_result(replace(chain, id=HTML_INJECTION)), [(0, 40)], [(40, 76)], superfamily=IMMUNOGLOBULINS
    )
    aliases = {"superfamily_aliases": "Ig-like C2-type; Fibronectin type-III"}
    path = tmp_path_factory.mktemp("report") / "long.html"
    path.write_text(
        render_report(
            *(build_single_domain(id=f"m{number}") for number in range(210)),
            build_single_domain("older", 0.2, id="m7"),
            *(build_single_domain(id="1ncb", name=name) for name in "HP"),
            set_domain_fields(antibody, aliases, aliases, library="test"),
            remove_coordinates(build_partly_classified_result()),
            build_result(replace(chain, id="broken")).to_failure(foldcut.InputError("corrupt file")),
        )
    )
    return path.as_uri()


class TestSummary:
    @pytest.fixture
    def links(self, page, long_report_url):
        page.goto(long_report_url)
        return page.locator("#summary tbody a")

    def test_back_from_a_chain_restores_the_scroll_position(self, page, links):
        expect(links).to_have_count(100)
        links.nth(80).click()
        expect(page.locator("h2")).to_contain_text("m80")
        page.evaluate("history.back()")  # in Firefox, go_back() times out within a document
        expect(links.nth(80)).to_be_in_viewport()

    def test_sorting_and_filters(self, page, links):
        click_button(page, "Confidence")
        expect(page.locator("#summary td").first).to_have_text("m7 older/m7.pdb")
        for selector, value, expected_ids in (
            ("#size", "several", [HTML_INJECTION, "beads"]),
            ("#size", "error", ["broken"]),
            ("#superfamily", IMMUNOGLOBULINS, [HTML_INJECTION]),
        ):
            page.select_option("#size", "")
            page.select_option(selector, value)
            expect(links).to_have_text(expected_ids)
        expect(page.locator("td.layout")).to_have_text("2 \N{MULTIPLICATION SIGN} Immunoglobulins")
        links.click()
        expect(page.locator("h2")).to_contain_text(HTML_INJECTION)

    def test_search(self, page, links):
        expected_ids_by_query = {
            **dict.fromkeys(("1ncb_H", "1ncb chain H", "1ncb H", "1ncb:H", "1ncbH", "1ncb_H_01", "1ncb P"), ("1ncb",)),
            "immunoglobulin": [HTML_INJECTION, "beads"],  # the superfamily, and the topology
            "fibronectin domain": [HTML_INJECTION],
            "phosphatidylinositol": ["beads"],
            f"{IMMUNOGLOBULINS}~{IMMUNOGLOBULINS}": [HTML_INJECTION],
            "kinase": [],  # only a part of CATH's name for ubiquitin
            "CUB": [],  # only a best hit
        }
        for query, expected_ids in expected_ids_by_query.items():
            page.fill("#search", query)
            expect(links).to_have_text(list(expected_ids))
        expect(page.get_by_role("status")).to_have_text("No chain matches.")

    def test_enter_opens_a_single_match(self, page, links):
        page.fill("#search", "1ncb")
        page.press("#search", "Enter")
        page.fill("#search", "1ncb chain P")
        page.press("#search", "Enter")
        expect(page.locator("h2")).to_contain_text("1ncb chain P")
        page.get_by_text("All chains").click()
        expect(links).to_have_text(["1ncb"])

    @only_chromium  # in Firefox, Playwright never sees a navigation to the back-forward cache finish
    def test_filter_sort_and_page_survive_leaving_the_report(self, page, links, tmp_path):
        page.fill("#search", "models/m")
        page.select_option("#size", "one")
        for name in "Id", "Id", "Next":
            click_button(page, name)
        expect(links.first).to_have_text("m109")
        expect(links.first).to_be_in_viewport()
        (tmp_path / "other.html").write_text("<h1>Another page</h1>")
        page.goto((tmp_path / "other.html").as_uri())
        page.go_back(wait_until="commit")  # a page from the back-forward cache fires no load event
        expect(page.get_by_role("status")).to_have_text("101 to 200 of 210")
        expect(links.first).to_have_text("m109")
        expect(page.locator("#search")).to_have_value("models/m")
        expect(page.locator("#size")).to_have_value("one")

    def test_filtered_short_report_scrolls_to_the_chain(self, page, open_report):
        results = (remove_coordinates(build_polyubiquitin_result(count)) for count in (5, 1))
        open_report(*results)
        page.select_option("#size", "one")
        page.locator("#summary tbody a").click()
        expect(page.locator("#chain-2 h2")).to_be_in_viewport()
        expect(page.locator("#summary tbody a")).to_have_count(1)


@only_chromium
class TestViewer:
    def test_highlighting_is_linked_to_the_table_and_the_diagram(self, page, open_report):
        open_report(build_polyubiquitin_result(11))
        initial_count = count_coloured_pixels(page)
        page.locator(".domains tbody tr").last.hover()
        expect(page.locator(".highlight-label")).to_contain_text(f"Domain 11 · 801{DASH}873")
        expect(page.locator(".highlight-label")).to_be_in_viewport()
        expect(page.locator(".box.highlighted tspan:visible")).to_have_text("11")
        heading, figures = (page.locator(selector).bounding_box() for selector in (".domains thead", ".figures"))
        assert heading["y"] >= figures["y"] + figures["height"] - 1
        assert 0 < count_coloured_pixels(page) < initial_count / 4
        page.locator(".viewer").hover()  # the centre of the view is the middle of the chain
        expect(page.locator("tr.highlighted th")).to_have_text("6")

    def test_wheel_scrolls_the_page_and_reset_restores_the_zoom(self, page, open_report):
        open_report(build_methylase_result())
        initial_count = count_coloured_pixels(page)
        assert initial_count > 1000
        click_button(page, "Zoom in")
        assert count_coloured_pixels(page) > initial_count
        click_button(page, "Reset")
        assert count_coloured_pixels(page) == initial_count
        page.evaluate("scrollTo(0, 0)")
        page.locator(".viewer").hover(position={"x": 5, "y": 5})
        page.mouse.wheel(0, 100)
        wait_until(lambda: page.evaluate("scrollY") > 0)
        assert count_coloured_pixels(page) == initial_count

    def test_vertical_swipe_scrolls_the_page(self, browser, tmp_path):
        (tmp_path / "report.html").write_text(render_report(build_polyubiquitin_result(2)))
        with open_monitored_page(browser, viewport=PHONE_VIEWPORT, has_touch=True, is_mobile=True) as page:
            page.goto((tmp_path / "report.html").as_uri())
            assert count_coloured_pixels(page)
            box, initial_scroll = page.locator(".viewer").bounding_box(), page.evaluate("scrollY")
            session = page.context.new_cdp_session(page)
            for kind, offset in ("touchStart", 0), ("touchMove", 50), ("touchMove", 100), ("touchEnd", 100):
                points = [{"x": box["x"] + 50, "y": box["y"] + 200 - offset}]
                session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            wait_until(lambda: page.evaluate("scrollY") > initial_scroll)
