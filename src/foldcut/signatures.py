"""Decorators that expand an options class into keyword parameters, for `help`, editors and type checkers."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Collection
from typing import Any, Concatenate

from foldcut.options import get_option_specs


def expand_options[**Keywords, Options, Inputs, Returned](
    options_class: Callable[Keywords, Options], exclude: Collection[str] = ()
) -> Callable[[Callable[[Inputs, Options], Returned]], Callable[Concatenate[Inputs, Keywords], Returned]]:
    """Return a decorator that replaces a function's last parameter with the fields of `options_class`.

    The options and groups of options named in `exclude` get no parameter.
    """
    return functools.partial(_expand, options_class, exclude)


def expand_method_options[**Keywords, Options, Owner, Inputs, Returned](
    options_class: Callable[Keywords, Options], exclude: Collection[str] = ()
) -> Callable[[Callable[[Owner, Inputs, Options], Returned]], Callable[Concatenate[Owner, Inputs, Keywords], Returned]]:
    """Return `expand_options(options_class, exclude)`, typed for a method."""
    return functools.partial(_expand, options_class, exclude)


def _expand(options_class: Callable[..., Any], exclude: Collection[str], function: Callable[..., Any]) -> Any:
    specs = get_option_specs(options_class, exclude)
    original, option_parameters = inspect.signature(function), inspect.signature(options_class).parameters
    *leading, _ = original.parameters.values()
    signature = original.replace(parameters=[*leading, *(option_parameters[name] for name in specs)])

    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        return function(*(arguments.pop(parameter.name) for parameter in leading), options_class(**arguments))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    wrapper: Any = functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
    wrapper.__signature__ = signature
    wrapper.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    fill = functools.partial(textwrap.fill, width=110, initial_indent=" " * 4, subsequent_indent=" " * 8)
    descriptions = "\n".join(fill(f"{name}: {spec.help}") for name, spec in specs.items())
    wrapper.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:\n{descriptions}"
    return wrapper
