"""The first stage for one source: read its chains, and check that each suits the job's method."""

from dataclasses import replace

import numpy as np

from foldcut.core.arrays import compute_step_lengths
from foldcut.core.chain import Chain
from foldcut.core.envelope import Envelope
from foldcut.core.limits import check_length
from foldcut.core.options import to_absolute_path
from foldcut.core.result import Result
from foldcut.core.source import Source
from foldcut.errors import InputError
from foldcut.fragments.grouping import read_fragments
from foldcut.io.a3m import extract_chain_alignment
from foldcut.io.reader import read_source
from foldcut.io.sources import FragmentsSource, RecordSource
from foldcut.methods.registry import get_methods_for_input

from .job import JobConfig

_MIN_STEP_LENGTH = 1.0  # angstroms between neighbouring C-alphas, which are 3.8 apart


def preprocess_source(source: Source, job: JobConfig) -> Envelope:
    """Read `source` for `job`, and return an envelope with each chain and its supplied features, or its error."""
    chain_names, plddt, with_pae = tuple(job.options.chains), job.options.plddt, job.options.needs_groups
    if isinstance(source, FragmentsSource):
        results = read_fragments(source, chain_names, plddt, with_pae=with_pae)
    else:
        results = read_source(source, chain_names, plddt, with_pae=with_pae)
    results = [result if result.chain is None else _preprocess_chain(result, result.chain, job) for result in results]
    return Envelope(source, results, digest=source.compute_digest() if job.digests else "")


def _preprocess_chain(result: Result, chain: Chain, job: JobConfig) -> Result:
    spec = job.get_method_spec(result.source.is_structure)
    try:
        check_length(len(chain), spec.max_residues, spec.name)
        if spec.input_kind == "structure":
            _check_geometry(chain, spec.name)
        if not spec.uses_features:
            return result
        from foldcut.features.supplied import load_supplied_features

        a3m = result.source.alignment if isinstance(result.source, RecordSource) else b""
        alignment = extract_chain_alignment(a3m, result.chain_index)
        features = load_supplied_features(chain, alignment, to_absolute_path(job.options.profiles))
        return replace(result, chain=replace(chain, features=features))
    except InputError as error:
        return result.to_failure(error)


def _check_geometry(chain: Chain, method_name: str) -> None:
    if chain.coordinates is None:
        sequence_methods = " or ".join(spec.name for spec in get_methods_for_input("sequence"))
        raise InputError(f"{method_name} needs a structure, and this is a sequence; use {sequence_methods}")
    if 2 * np.count_nonzero(compute_step_lengths(chain.coordinates) < _MIN_STEP_LENGTH) > len(chain) - 1:
        raise InputError("most neighbouring C-alphas are under 1 angstrom apart: the coordinates are blank, or in nm")
