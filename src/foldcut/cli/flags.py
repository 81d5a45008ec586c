"""Generates command-line flags from the options in foldcut.options, and groups them in `--help`."""

import functools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from foldcut.core.options import OptionSpec
from foldcut.options import get_option_specs

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
NEW_DIRECTORY = click.Path(file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)

_TYPES: dict[str, Any] = {"text": str, "list": str, "count": COUNT, "file": FILE, "directory": DIRECTORY}
_TYPES |= {"new directory": NEW_DIRECTORY, "prefix": click.Path(path_type=Path), "size": click.IntRange(min=0)}


class GroupedOption(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, *args: Any, group: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group


class GroupedCommand(click.Command):
    """A command whose `--help` lists its own options first, and then each group of options."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options of the command in `context` to `formatter`, each group under its heading."""
        groups = defaultdict(list)
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                groups[getattr(parameter, "group", "Options")].append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return a decorator that applies `decorators` as if they were stacked in this order."""
    return lambda command: functools.reduce(lambda wrapped, decorate: decorate(wrapped), decorators[::-1], command)


def add_flags(options_class: type, *only: str, exclude: tuple[str, ...] = ()) -> Decorator:
    """Return a decorator that adds a flag for each option of `options_class`, or for those named in `only`.

    The options and groups of options named in `exclude` get no flag.
    """
    specs = get_option_specs(options_class, exclude)
    names = [name for name, spec in specs.items() if spec.flag is not None and (not only or name in only)]
    return combine_decorators(*(_build_flag(name, specs[name]) for name in names))


def build_options[Options](options_class: type[Options], arguments: dict[str, Any], **overrides: Any) -> Options:
    """Return an `options_class` made from a command's parsed `arguments` and from `overrides`."""
    names = get_option_specs(options_class)
    return options_class(**{name: value for name, value in arguments.items() if name in names} | overrides)


def _build_flag(option_name: str, spec: OptionSpec) -> Decorator:
    name = option_name.replace("_", "-")
    settings: dict[str, Any] = {"default": spec.default, "help": spec.help, "metavar": spec.metavar}
    if spec.kind == "flag":
        name, settings["is_flag"] = f"{name}/--no-{name}" if spec.default else name, True
    elif spec.kind == "number":
        settings |= {"type": click.FloatRange(0, spec.maximum), "metavar": spec.metavar or "X"}
    else:
        settings["type"] = _TYPES[spec.kind] if isinstance(spec.kind, str) else click.Choice(spec.kind)
    if spec.kind == "list":
        settings |= {"multiple": True, "help": f"{spec.help} Repeat it for several."}
    spellings = spec.flag.split() if spec.flag else [f"--{name}"]
    shows_default = spec.default not in (None, (), False, True)
    return click.option(
        *spellings, option_name, cls=GroupedOption, group=spec.group, show_default=shows_default, **settings
    )
