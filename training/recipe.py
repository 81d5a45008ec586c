"""A recipe is a run's training options, as its checkpoint stores them. It is enough to rebuild the run's task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.errors import SetupError

from .dataset import Example, compute_sampling_weights, load_examples, select_held_out

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

type ExampleFilter = Callable[[list[Example], Path], list[Example]]
"""Selects from a table's examples. The table's path is for error messages."""


class Recipe(dict[str, Any]):
    """JSON values, keyed by option name."""

    def get_path(self, option: str) -> Path | None:
        """Return the path that `option` names, or None if it was not given."""
        return Path(self[option]) if self.get(option) else None

    def get_paths(self, option: str) -> list[Path]:
        """Return the paths that the repeatable `option` names."""
        return list(map(Path, self[option]))

    def build_settings[Settings: DataclassInstance](self, kind: type[Settings]) -> Settings:
        """Return an instance of the dataclass `kind`, with each field set from the option of its name, if given."""
        return kind(**{field.name: self[field.name] for field in fields(kind) if self.get(field.name) is not None})

    def load_tables(self, option: str, keep: ExampleFilter | None = None, **loading: bool) -> list[list[Example]]:
        """Return the examples that `keep` selects from each table of `option`. `loading` goes to `load_examples`."""
        tables = []
        for path in self.get_paths(option):
            examples = load_examples(path, **loading)
            if option == "train" and self["hold_out"]:
                examples = list(compress(examples, ~select_held_out(examples, self["hold_out"])))
            tables.append(keep(examples, path) if keep else examples)
        return tables

    def get_table_fractions(self) -> list[float]:
        """Return each training table's fraction of the samples, or an empty list if --share was not given."""
        fractions: list[float] = self.get("share", [])
        if fractions and len(fractions) != len(self["train"]):
            raise SetupError(f"give one --share for each --train: got {len(fractions)} and {len(self['train'])}")
        return fractions


@dataclass(frozen=True)
class DataSplit:
    """A recipe's training and validation examples."""

    train: Sequence[Example]
    weights: Floats
    """The sampling probability of each training example."""
    valid: Sequence[Example]

    @classmethod
    def from_recipe(cls, recipe: Recipe, keep: ExampleFilter | None = None, **loading: bool) -> DataSplit:
        """Return the examples of `recipe` that `keep` selects. `loading` goes to `load_examples`."""
        fractions, tables = recipe.get_table_fractions(), recipe.load_tables("train", keep, **loading)
        train = [example for table in tables for example in table]
        valid = [example for table in recipe.load_tables("valid", keep, **loading) for example in table]
        if not fractions:
            return cls(train, compute_sampling_weights(train), valid)
        pairs = zip(tables, fractions, strict=True)
        weights = np.concatenate([compute_sampling_weights(table) * fraction for table, fraction in pairs])
        return cls(train, weights / weights.sum(), valid)
