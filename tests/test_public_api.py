"""`help` and completion are enough to use the Python API, and its examples run."""

import doctest
import importlib
import inspect
import pydoc

import pytest

import foldcut
from foldcut.options import RunOptions, get_option_specs

from support.commands import run_command
from support.paths import ROOT


@pytest.mark.parametrize("module", ["", ".api", ".client", ".core.result", ".core.chain", ".core.domains"])
def test_the_examples_in_docstrings(module, server, monkeypatch):
    monkeypatch.chdir(ROOT)
    failed, attempted = doctest.testmod(
        importlib.import_module(f"foldcut{module}"), extraglobs={"address": server.address}
    )
    assert (failed, attempted > 1) == (0, True)


def test_every_public_name_is_listed_and_documented():
    assert {"predict", "Client", "errors"} <= set(dir(foldcut))
    assert issubclass(foldcut.errors.DeadlineError, foldcut.FoldcutError)
    for public in (getattr(foldcut, name) for name in foldcut.__all__):
        members = inspect.getmembers(public, lambda member: inspect.isfunction(member) or isinstance(member, property))
        assert public.__doc__ and not public.__doc__.startswith(f"{public.__name__}(")
        assert [name for name, member in members if name[0] != "_" and not inspect.getdoc(member)] == []


def test_python_api_and_command_line_have_every_option():
    help_text, flags = pydoc.render_doc(foldcut.predict), run_command("predict", "--help").stdout
    for name in get_option_specs(RunOptions):
        assert name in inspect.signature(foldcut.predict).parameters
        assert f"    {name}: " in help_text
        flag = "--" + name.replace("_", "-").removesuffix("s")
        assert flag in flags or name in ("annotate", "details")  # --format and --boundaries set these
    assert flags.index("Domains:") < flags.index("Examples:")
