"""The `foldcut-train` command."""

import importlib.util

import click

from foldcut.cli.common import CommandGroup
from foldcut.errors import SetupError

from ..namer import commands
from . import data, esm, models


def _check_installed() -> None:
    needs_no_torch = click.get_current_context().invoked_subcommand in ("library", "dataset")
    if not needs_no_torch and not all(map(importlib.util.find_spec, ("torch", "sklearn"))):
        raise SetupError("training needs torch and scikit-learn: install foldcut with its `train` extra")


main = CommandGroup(
    "foldcut-train",
    [*data.COMMANDS, *esm.COMMANDS, *commands.COMMANDS, *models.COMMANDS],
    callback=_check_installed,
    help="Train, evaluate and export foldcut's models.",
)
