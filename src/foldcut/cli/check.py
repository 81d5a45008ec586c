"""`foldcut check`."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from foldcut.options import ModelOptions
from foldcut.version import VERSION

from .common import EXIT_INPUT_FAILED
from .flags import add_flags, build_options

if TYPE_CHECKING:
    from foldcut.diagnostics.model_check import ModelCheckResult

_LINE_FORMAT = "{:<20} {:<7} {:<9} {:>10}  {}"


@click.command()
@add_flags(ModelOptions, "device", "model_dir", "library", "esm_dir")
def check(**values: Any) -> None:
    """Run every model on the device, compare it with expected results and with the CPU, or say what is missing.

    The status is 1 if a model fails, or if a shipped one gives a mismatch, and 2 if the device is unusable.
    """
    from foldcut.diagnostics.model_check import check_models
    from foldcut.inference.device import probe_gpu, resolve_device
    from foldcut.inference.sessions import RUNTIME_VERSION

    runtime = build_options(ModelOptions, values).build_runtime()
    device = resolve_device(runtime.device)
    click.echo(f"foldcut {VERSION}, ONNX Runtime {RUNTIME_VERSION}")
    if runtime.device == "cpu":
        click.echo("device: cpu")
    else:
        click.echo(f"device: {device} ({probe_gpu().problem or probe_gpu().description})")

    click.echo(_LINE_FORMAT.format("model", "device", "from cpu", "residues/s", "result"))
    all_are_shipped = not (runtime.model_dir or runtime.library)
    has_failed = False
    for result in check_models(replace(runtime, device=device)):
        click.echo(_format_line(result))
        has_failed |= bool(result.failure or (result.mismatch and all_are_shipped))
    if has_failed:
        sys.exit(EXIT_INPUT_FAILED)


def _format_line(result: ModelCheckResult) -> str:
    difference = "-" if result.difference is None else f"{result.difference:.1e}"
    speed = "-" if result.residues_per_second is None else f"{result.residues_per_second:,.0f}"
    if result.failure:
        verdict = f"FAILED: {result.failure}"
    elif result.mismatch:
        verdict = f"MISMATCH: {result.mismatch}"
    else:
        verdict = result.remark or "ok"
    return _LINE_FORMAT.format(result.label, result.device, difference, speed, verdict)
