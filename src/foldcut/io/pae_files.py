"""The names of the PAE and score files that structure predictors write beside a predicted structure."""

import re
from collections.abc import Iterator

from .format_detection import COMPRESSION_SUFFIXES, split_file_name

# A predicted structure's id, and the names of its PAE file.
_PAE_NAMES = tuple(
    (re.compile(pattern), templates)
    for pattern, *templates in (
        (r"(AF-.+)-model_(v\d+)", "{}-predicted_aligned_error_{}.json"),  # AlphaFold DB
        (r"(.+)_(?:un)?relaxed_(rank_\d+_\w*model_\d+(?:_seed_\d+)?)", "{}_scores_{}.json"),  # ColabFold
        (r"(?:un)?relaxed_(model_\d\w*)", "pae_{}.json"),  # AlphaFold 2
        (r"(.+)_model_(\d+)", "{}_full_data_{}.json", "pae_{}_model_{}.npz"),  # AlphaFold Server, Boltz
        (r"(.+_|)model", "{}confidences.json"),  # AlphaFold 3
        (r"pred\.(.+)", "pae.{}.npy", "pae.{}.npz"),  # Chai-1
    )
)
_SCORES_NAME = re.compile(
    r"(?:.*(?:predicted_aligned_error_v\d+|-confidence_v\d+|_full_data_\d+|confidences(?:_\d+)?|_scores_rank_.+"
    r"|_scores|_pae)\.json|(?:pae|pde|plddt|scores|confidence)[._].+\.(?:json|npz|npy))"
)


def iter_pae_names(structure_name: str) -> Iterator[str]:
    """Yield the paths that the PAE file of the structure at the path `structure_name` may have, the likeliest first."""
    directory, id = structure_name[: structure_name.rfind("/") + 1], split_file_name(structure_name)[0]
    for pattern, templates in _PAE_NAMES:
        if match := pattern.fullmatch(id):
            for template in templates:
                name = directory + template.format(*match.groups())
                yield from (name, f"{name}.gz", f"{name}.zst")
    yield from (f"{directory}{id}_pae.json", f"{directory}{id}_scores.json")


def is_scores_file(name: str) -> bool:
    """Return whether the path `name` is that of a predictor's PAE, pLDDT or score file."""
    base_name = name.rpartition("/")[2]
    if base_name.endswith(COMPRESSION_SUFFIXES):
        base_name = base_name.rpartition(".")[0]
    return base_name.endswith((".json", ".npz", ".npy")) and bool(_SCORES_NAME.fullmatch(base_name))
