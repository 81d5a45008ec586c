"""Template rendering. All values are escaped, so names from users' files cannot inject markup."""

import functools
from pathlib import Path

import jinja2
from markupsafe import Markup

from foldcut.core.text import to_printable

from .labels import BREAK_LABELS, GROUP_SOURCES, format_confidence, format_count
from .palette import get_domain_colour, get_text_colour

_PACKAGE_DIRECTORY = Path(__file__).parent


@functools.cache
def get_template_environment() -> jinja2.Environment:
    """Return the Jinja environment with the report's templates and filters. The web page shares it."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PACKAGE_DIRECTORY / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        get_domain_colour=get_domain_colour,
        get_text_colour=get_text_colour,
        BREAK_LABELS=BREAK_LABELS,
        GROUP_SOURCES=GROUP_SOURCES,
    )
    environment.filters.update(
        printable=lambda value: to_printable(str(value)), confidence=format_confidence, format_count=format_count
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render_template(template: str, **values: object) -> Markup:
    """Return the output of the template file named `template`, with `values` as its variables."""
    return Markup(get_template_environment().get_template(template).render(values))


@functools.cache
def read_static_file(name: str) -> Markup:
    """Return the content of the static file `name`, marked as safe to embed without escaping."""
    return Markup((_PACKAGE_DIRECTORY / "static" / name).read_text(encoding="utf-8"))
