"""`foldcut report`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import click

from foldcut.errors import InputError, SetupError
from foldcut.options import RunOptions

from .common import EXIT_INPUT_FAILED, inputs_argument, log
from .flags import FILE, NEW_FILE, GroupedCommand, add_flags

if TYPE_CHECKING:
    from foldcut.core.result import Result

_PAGE_SUFFIXES, _FIGURE_SUFFIXES, _SCRIPT_SUFFIXES = (".html", ".htm", ""), (".svg",), (".pml", ".cxc")
_EXAMPLES = """\b
Examples:
  foldcut report model.cif -o report.html    a page that works offline
  foldcut report model.cif -o figure.svg     the diagram, with a legend
  foldcut report models/ -o domains.pml      a script for PyMOL; .cxc for ChimeraX
"""


class _Document(Protocol):
    def add(self, results: Sequence[Result], /) -> None: ...

    def render(self) -> str: ...


@click.command(cls=GroupedCommand, epilog=_EXAMPLES)
@inputs_argument
@click.option("--output", "-o", type=NEW_FILE, required=True, help="FILE.html, FILE.svg, FILE.pml or FILE.cxc.")
@click.option(
    "--cath-names",
    type=FILE,
    envvar="FOLDCUT_CATH_NAMES",
    help="Override the shipped superfamily names with those in CATH's cath-names.txt. Or set FOLDCUT_CATH_NAMES.",
)
@add_flags(RunOptions, exclude=("write_domains", "min_confidence", "min_plddt"))
def report(inputs: tuple[str, ...], output: Path, cath_names: Path | None, **flags: Any) -> None:
    """Show each chain's domains: as a self-contained page, a figure, or a script for PyMOL or ChimeraX."""
    from foldcut.io.files import write_atomically

    from .runner import CommandRunner, parse_options

    suffix = output.suffix.lower()
    options = parse_options(flags, details=suffix in _PAGE_SUFFIXES, annotate=suffix not in _SCRIPT_SUFFIXES)
    runner = CommandRunner(inputs, options, output)
    document = _create_document(output, cath_names)
    if not output.absolute().parent.is_dir():
        raise SetupError(f"cannot write --output {output}: the directory {output.parent} does not exist")
    any_succeeded = any_failed = False
    for envelope in runner.iter_envelopes(runner.find_sources()):
        results = envelope.results
        try:
            document.add(results)
        except InputError as error:
            log.error("%s", error.about(results[0].source.label))
            any_failed = True
        else:
            any_succeeded |= any(result.segmentation for result in results)
            any_failed |= any(result.error for result in results)
    if any_succeeded or (suffix in _PAGE_SUFFIXES and not output.exists()):  # only a page can show the errors
        write_atomically(output, document.render().encode())
    else:
        log.error("no input succeeded, so %s was %s", output, "left unchanged" if output.exists() else "not written")
    if any_failed or not any_succeeded:
        sys.exit(EXIT_INPUT_FAILED)


def _create_document(output: Path, cath_names: Path | None) -> _Document:
    from foldcut.annotate.superfamily.cath import read_cath_names
    from foldcut.report.figure import Figure
    from foldcut.report.page import Report
    from foldcut.report.scripts import ViewerScript
    from foldcut.report.viewers import CHIMERAX, PYMOL

    suffix = output.suffix.lower()
    if suffix in _SCRIPT_SUFFIXES:
        return ViewerScript(PYMOL if suffix == ".pml" else CHIMERAX, output)
    if suffix not in _PAGE_SUFFIXES + _FIGURE_SUFFIXES:
        raise SetupError(
            f"--output must end in .html, .svg, .pml or .cxc, got {output}; save a PNG or print a PDF from the .html"
        )
    names = read_cath_names(cath_names) if cath_names else {}
    return Figure(names) if suffix in _FIGURE_SUFFIXES else Report(names)
