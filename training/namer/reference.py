"""Exports the structure network unchanged, with a new reference library and search settings fitted to it."""

import gzip
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from foldcut.annotate.superfamily.classifier import FAST_GRAPH_SUFFIX, Embedder
from foldcut.annotate.superfamily.library import LIBRARY_SUFFIX, open_model_library
from foldcut.annotate.superfamily.search import EmbeddedDomain, SearchSettings
from foldcut.inference.cards import ModelCard

from ..dataset import Example, load_examples
from ..export import round_scores, write_model
from .calibration import calibrate_search, remove_near_test
from .fast_graph import build_fast_graph
from .library import STAGE_COUNT, build_library

_MAX_HELD_OUT_COUNT, _MAX_HELD_OUT_FRACTION = 1500, 0.1


def export_reference_library(
    card: ModelCard, table: Path, valid_tables: Sequence[Path], title: str, output_directory: Path
) -> None:
    """Write the model of `card` to `output_directory`, with the domains of `table` as its reference library.

    The search is fitted on the labelled domains of `valid_tables`, and on a sample of `table` that the network was not
    trained on. During the fit, the library lacks that sample and the `near_test` rows. `title` starts its id.
    """
    embedder, previous = Embedder(card), open_model_library(card)

    def embed(domain: Example) -> EmbeddedDomain:
        return embedder.embed_structure(domain.sequence, np.asarray(domain.coordinates))

    domains = load_examples(table, need_coordinates=True, keep_near_test=True)
    library = build_library(domains, embed, previous.network, previous.codebooks[:STAGE_COUNT])

    training_ids = gzip.decompress((card.directory / f"{card.name}.ids.txt.gz").read_bytes()).decode().splitlines()
    fitting_library = remove_near_test(library, table)
    eligible_ids = {id.decode() for id in fitting_library.ids.tolist()} - set(training_ids)
    eligible = [domain for domain in domains if domain.id in eligible_ids]
    held_out_count = min(_MAX_HELD_OUT_COUNT, int(_MAX_HELD_OUT_FRACTION * len(eligible)))
    held_out = [eligible[index] for index in np.random.default_rng(0).permutation(len(eligible))[:held_out_count]]
    held_out_ids = np.array([domain.id.encode() for domain in held_out], np.bytes_)
    fitting_library = fitting_library.select_domains(~np.isin(fitting_library.ids, held_out_ids))
    valid_sets = [held_out, *(list(iter_labelled_domains(path)) for path in valid_tables)]
    valid = [domain for domains in valid_sets for domain in domains]
    search, scores = calibrate_search(
        SearchSettings(),
        list(map(embed, valid)),
        [domain.superfamilies for domain in valid],
        fitting_library,
        set_sizes=list(map(len, valid_sets)),
    )

    graph = card.read(".onnx")
    files = {".onnx": graph, FAST_GRAPH_SUFFIX: build_fast_graph(graph), LIBRARY_SUFFIX: library.to_bytes()}
    stored = json.loads((card.directory / f"{card.name}.json").read_bytes())
    notes = {key: stored[key] for key in ("command", "rounds_done", "parameters", "data") if key in stored}
    notes["reference"] = {"library": len(library.ids), "valid": len(valid)}
    notes["valid_scores"] = round_scores(scores)
    write_model(output_directory, card.name, files, {"search": asdict(search), "library": title}, notes, training_ids)


def iter_labelled_domains(table: Path) -> Iterator[Example]:
    """Yield each domain in `table` that has a superfamily, as a chain of its own."""
    for chain in load_examples(table, need_coordinates=True, keep_near_test=True):
        for label in range(1, chain.labels.max() + 1):
            if (superfamily := chain.get_superfamily(label)) not in ("", "-"):
                yield replace(chain.select_residues(np.flatnonzero(chain.labels == label)), superfamilies=superfamily)
