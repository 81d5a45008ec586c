"""The content of the report and the figure. test_browser.py covers their interactive behaviour."""

import base64
import json
import re
import struct
import zlib
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from markupsafe import Markup

import foldcut
from foldcut.annotate.superfamily.cath import read_cath_names
from foldcut.core.details import Details
from foldcut.core.domains import Domain, Region
from foldcut.report.classification import Classification, get_classification
from foldcut.report.curves import build_curves
from foldcut.report.diagram import Diagram
from foldcut.report.encoding import encode_pae_png
from foldcut.report.figure import Figure, render_figure
from foldcut.report.labels import DASH, MINUS
from foldcut.report.page import Report
from foldcut.report.track_items import build_domain_items

from support.commands import run_command
from support.inputs import UBIQUITIN, build_polyubiquitin, format_pdb, read_chain
from support.paths import DATA, EXAMPLE
from support.result_factories import (
    HTML_INJECTION,
    UBIQUITIN_LIKE,
    add_segmentation,
    build_methylase_result,
    build_partly_classified_result,
    build_polyubiquitin_result,
    build_result,
    render_report,
    set_domain_fields,
)


def extract_page_text(page):
    """Return the visible text of the results in the HTML document `page`."""
    body = page.partition('<div id="results">')[2].partition("</main>")[0]
    return (
        Markup(re.sub(r"<(script|template class).*?</(script|template)>", "", body, flags=re.DOTALL))
        .striptags()
        .replace("\N{NO-BREAK SPACE}", " ")
    )


def extract_figure_text(svg):
    return " ".join("".join(element.itertext()) for element in ElementTree.fromstring(svg).findall(".//{*}text"))


def build_ubiquitin(**changes):
    return replace(read_chain(DATA / "1ubi_ca.pdb.gz"), **changes)


class TestFigure:
    def test_the_legend_has_every_range(self):
        text = extract_figure_text(render_figure(build_polyubiquitin_result(21)))
        for number, start in enumerate(range(0, 21 * 80, 80), 1):
            assert f"Domain {number} · {start + 1}{DASH}{start + 73} · Ubiquitin-like, {UBIQUITIN_LIKE}" in text
            assert f"{start + 74}{DASH}{start + 80}" in text

    def test_chains_share_one_scale(self):
        figure = Figure()
        figure.add([add_segmentation(build_result(foldcut.Chain("peptide", "H" * 10))), build_polyubiquitin_result(5)])
        diagrams = ElementTree.fromstring(figure.render()).findall("{*}g/{*}svg[@overflow]")
        assert [float(diagram.get("width")) for diagram in diagrams] == [880 * 10 / 400, 880]

    def test_box_has_the_name_only_if_all_of_it_fits(self):
        def extract_captions(count):
            figure = ElementTree.fromstring(render_figure(build_polyubiquitin_result(count)))
            return ["".join(text.itertext()) for text in figure.findall(".//{*}g[@class='box']/{*}text")]

        assert extract_captions(2) == [f"{number}\N{NO-BREAK SPACE}Ubiquitin-like" for number in (1, 2)]
        assert extract_captions(21) == [str(number) for number in range(1, 22)]

    def test_legend_marks_a_topology_a_best_hit_and_a_rigid_group(self):
        text = extract_figure_text(render_figure(build_partly_classified_result()))
        assert f"81{DASH}153 · Immunoglobulin-like (topology only), 2.60.40" in text
        assert f"161{DASH}233 · unclassified; uncertain best hit: CUB domain, 2.60.120.290 (probability 0.31)" in text
        assert re.findall("Rigid group.*?PAE", text) == ["Rigid group 1 · domains 1, 2 · from PAE"]

    def test_jupyter_and_save_svg_get_the_same_svg(self, tmp_path, methylase):
        (result,) = foldcut.predict(replace(methylase, id=HTML_INJECTION + "\x01"))
        result.save_svg(tmp_path / "domains.svg")
        saved = (tmp_path / "domains.svg").read_text()
        assert HTML_INJECTION in extract_figure_text(saved)
        assert saved.count('class="box"') == sum(len(domain.segments) for domain in result.domains)
        assert result._repr_svg_() == saved

    def test_failed_input_has_no_figure(self):
        (failed,) = foldcut.predict("missing.pdb")
        assert failed._repr_svg_() is None
        with pytest.raises(foldcut.InputError, match=r"missing\.pdb"):
            failed.svg()


class TestCommand:
    def test_svg_has_a_panel_for_each_chain(self, tmp_path):
        process = run_command("report", EXAMPLE, "missing.pdb", "-o", tmp_path / "figure.svg")
        text = extract_figure_text((tmp_path / "figure.svg").read_text())
        assert re.findall(r"3hsy_\w", text) == ["3hsy_A", "3hsy_B"]
        assert process.returncode == 1 and "missing.pdb" in process.stderr

    def test_html_draws_the_pae_matrix_beside_a_structure(self, tmp_path):
        chain, _ = build_polyubiquitin(2, linker=7)
        (tmp_path / "AF-P0CG48-F1-model_v4.pdb").write_text(format_pdb(chain))
        pae = [{"predicted_aligned_error": [[2] * len(chain)] * len(chain)}]
        (tmp_path / "AF-P0CG48-F1-predicted_aligned_error_v4.json").write_text(json.dumps(pae))
        assert run_command("report", "AF-P0CG48-F1-model_v4.pdb", "-o", "report.html", cwd=tmp_path).returncode == 0
        text = extract_page_text((tmp_path / "report.html").read_text())
        assert "Predicted aligned error (PAE)" in text and "Rigid groups, from PAE: Group 1 12 " in text

    def test_html_has_the_annotation(self, tmp_path):
        assert run_command("report", DATA / "3mht.pdb.gz", "-o", tmp_path / "report.html").returncode == 0
        text = extract_page_text((tmp_path / "report.html").read_text())
        assert "Superfamily" in text and "Radius of gyration" in text

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            (["-o", "figure.pdf"], "--output must end in .html, .svg, .pml or .cxc, got figure.pdf"),
            (["-o", "report.html", "--cath-names", EXAMPLE], "cath-names.txt"),
        ],
    )
    def test_usage_error_writes_nothing(self, tmp_path, arguments, cause):
        process = run_command("report", EXAMPLE, *arguments, cwd=tmp_path)
        assert (process.returncode, list(tmp_path.iterdir())) == (2, [])
        assert cause in process.stderr


class TestText:
    def test_regions_and_alternatives_are_listed(self):
        text = extract_page_text(render_report(build_polyubiquitin_result(2)))
        assert re.search(f"Disordered ?74{DASH}80 154{DASH}160 It is predicted to have no fixed structure", text)
        assert f"1 domain, confidence 0.40: 1{DASH}160" in text

    def test_linker_at_a_terminus_is_a_tail(self):
        regions = tuple(Region(segment, "linker") for segment in ((0, 5), (30, 40), (70, 76)))
        result = add_segmentation(build_result(build_ubiquitin()), [(5, 30)], [(40, 70)], regions=regions)
        text = extract_figure_text(render_figure(result))
        assert f"Terminal tail · 1{DASH}5, 71{DASH}76 Linker · 31{DASH}40" in text

    def test_unreadable_input_is_not_counted_as_a_chain(self):
        (failed,) = foldcut.predict("missing.png")
        page = render_report(build_polyubiquitin_result(1), failed)
        assert "Domains of 1 chain<" in page
        assert "1 chain · 1 input could not be read" in extract_page_text(page)

    def test_comparison_shows_a_shared_error_once(self):
        report = Report()
        report.add(foldcut.predict("missing.pdb"), foldcut.predict("missing.pdb"))
        assert report.render_body().count('role="alert"') == 1

    def test_rigid_groups_are_listed_with_their_source(self):
        text = extract_page_text(render_report(build_partly_classified_result()))
        assert "Rigid groups, from PAE: Group 1 12 Group 2 3" in text
        single_domain = set_domain_fields(build_polyubiquitin_result(1), {"group": 1}, group_source="contacts")
        assert "Rigid group" not in extract_page_text(render_report(single_domain))

    def test_peptide_shows_why_it_has_no_domain(self):
        result = add_segmentation(
            build_result(foldcut.Chain("tag", "HHHHHH")), confidence=1, regions=(Region((0, 6), "short"),)
        )
        assert "No domain in 6 residues. The chain has fewer than" in extract_page_text(render_report(result))

    def test_b_factor_interpretation_is_stated(self):
        assert "B-factors were read as pLDDT" in extract_page_text(render_report(build_polyubiquitin_result(1)))
        assert "B-factors were not read as pLDDT" in extract_page_text(render_report(build_methylase_result()))
        assert "B-factors" not in extract_page_text(
            render_report(add_segmentation(build_result(foldcut.Chain("a", UBIQUITIN)), [(0, 76)]))
        )

    def test_confidence_is_rounded_consistently(self):
        result = add_segmentation(build_result(build_ubiquitin()), [(0, 76)], confidence=0.7051)
        assert len(set(re.findall(r"0\.7\d", extract_page_text(render_report(result, result))))) == 1

    @pytest.mark.parametrize(
        ("numbers", "expected"),
        [
            (range(-149, -73), [f"{MINUS}149 to {MINUS}74"]),
            ([*range(1001, 1041), *range(89, 125)], [f"1001{DASH}1040, 89{DASH}124", "numbering jumps: 1040 → 89"]),
        ],
        ids=["negative", "a fusion"],
    )
    def test_negative_and_discontinuous_ranges_are_unambiguous(self, numbers, expected):
        text = extract_page_text(
            render_report(add_segmentation(build_result(build_ubiquitin(numbers=list(numbers))), [(0, 76)]))
        )
        assert [phrase for phrase in expected if phrase not in text] == []

    def test_propeptide_with_insertion_codes_has_one_numbering_jump(self):
        chain = build_ubiquitin(numbers=[1, 2, 3, 4, *range(2, 74)], insertion_codes="XXXX".ljust(76))
        page = render_report(add_segmentation(build_result(chain), [(0, 76)]))
        assert "The numbering jumps: 4(X) → 2</p>" in page

    def test_residues_are_missing_only_where_the_chain_is_broken(self):
        ubiquitin, positions = build_ubiquitin(), np.r_[:30, 36:76]
        numbers = positions + 1 + 5 * (positions > 60)  # the second jump is only the author's convention
        chain = foldcut.Chain("gap", "A" * 70, "A", ubiquitin.coordinates[positions], numbers)
        assert f"Missing residues: 31{DASH}36</p>" in render_report(add_segmentation(build_result(chain), [(0, 70)]))


class TestGraphics:
    def test_long_curve_is_not_downsampled(self):
        chain = replace(build_polyubiquitin(20)[0], plddt=np.random.default_rng(0).uniform(20, 100, 1460).round(1))
        (curve,) = build_curves(chain, None)
        deltas, widths = np.array(re.findall(r"v(-?\d+)h(\d+)", curve.path), int).T
        assert np.repeat(-deltas.cumsum(), widths) / 10 == pytest.approx(chain.plddt, abs=1e-4)

    def test_boundary_marks_are_not_labelled_as_probabilities(self, methylase):
        (result,) = foldcut.predict(methylase, "hybrid", details=True)
        (curve,) = build_curves(result.chain, result.segmentation.details)
        assert curve.caption == "The method's boundaries; it gives no probabilities"

    def test_masked_segments_are_hatched(self):
        details = Details(np.zeros(76), 0.5, np.zeros((4, 4)), unseen=((0, 76),))
        page = render_report(add_segmentation(build_result(build_ubiquitin()), details=details))
        assert '<i class="masked" style="left:0.0%;width:100.0%">' in page
        assert not re.search("Boundary probability|share a domain", extract_page_text(page))

    def test_large_pae_matrix_is_averaged_over_blocks(self):
        pae = np.full((1000, 1000), 30, np.float32)
        pae[:500, :500] = 0
        pae[500::5, :500] = 0  # a fifth of each block, so the mean is 24 angstroms
        png = base64.b64decode(encode_pae_png(pae).partition(",")[2])
        assert struct.unpack(">II", png[16:24]) == (200, 200)
        rows = np.frombuffer(zlib.decompressobj().decompress(png.partition(b"IDAT")[2]), np.uint8).reshape(200, 201)
        assert (rows[:, 1:] == np.kron([[15, 0], [3, 0]], np.ones((100, 100)))).all()

    def test_overlapping_brackets_get_different_levels(self):
        result = add_segmentation(
            build_result(build_ubiquitin()), [(0, 10), (50, 60)], [(10, 20), (30, 40)], [(20, 30), (60, 76)]
        )
        diagram = Diagram(result.chain, build_domain_items(result.chain, result.segmentation, {}), [])
        assert sorted(bracket.level for bracket in diagram.brackets) == [0, 1, 2]


class TestSuperfamilyNames:
    def test_label_leads_and_cath_name_and_aliases_describe_the_superfamily(self):
        page = render_report(build_partly_classified_result())
        domains, _, superfamilies = extract_page_text(page).partition("About these superfamilies")
        assert f"Ubiquitin-like {UBIQUITIN_LIKE} · probability 0.98" in domains
        assert "3-kinase" not in domains
        assert "Phosphatidylinositol 3-kinase" in superfamilies and "FERM domain" in superfamilies
        assert f'href="https://www.cathdb.info/version/latest/superfamily/{UBIQUITIN_LIKE}"' in page

    def test_kinase_lobes_are_not_counted_as_repeats(self):
        lobes = {"superfamily": "3.30.200.20"}, {"superfamily": "1.10.510.10"}
        text = extract_page_text(render_report(set_domain_fields(build_polyubiquitin_result(2), *lobes)))
        assert re.search("Protein kinase[^→]{0,10} → Protein kinase", text)

    def test_topology_and_best_hit_are_marked(self):
        text = extract_page_text(render_report(build_partly_classified_result()))
        assert "Ubiquitin-like → Immunoglobulin-like (topology only) → unclassified" in text
        assert "Immunoglobulin-like (topology only) 2.60.40 · probability 0.91" in text
        assert "Unclassified uncertain best hit: CUB domain, 2.60.120.290 (probability 0.31) · 1sfpA00" in text

    @pytest.mark.parametrize(
        ("content", "expected"),
        [
            (f"# a comment\n{UBIQUITIN_LIKE}    1ubqA00    :{HTML_INJECTION}\n", HTML_INJECTION),
            (f"{UBIQUITIN_LIKE} Ubiquitin, as cath-b has it\n", "Ubiquitin, as cath-b has it"),
            (f"3.10.20    1ubqA00    :UB roll\n{UBIQUITIN_LIKE}    1ubqA00    :\n", "Ubiquitin-like"),
        ],
        ids=["cath-names", "cath-b", "unnamed"],
    )
    def test_names_file_overrides_the_shipped_name(self, tmp_path, content, expected):
        (tmp_path / "names").write_text(content)
        report = Report(read_cath_names(tmp_path / "names"))
        report.add([build_polyubiquitin_result(1)])
        assert f"{expected} {UBIQUITIN_LIKE}" in extract_page_text(report.render())
        assert "<img src=x" not in report.render()

    @pytest.mark.parametrize("code", ["beta-grasp", "9.1.1.1", "2004.1.1.1", "1.1.1.1"])
    def test_non_cath_code_is_unchanged(self, code):
        assert get_classification(Domain(((0, 76),), 0.9, code), {}) == Classification(code, code)
