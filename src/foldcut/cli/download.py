"""`foldcut download`."""

from typing import Any

import click

from foldcut.options import ModelOptions

from .flags import add_flags, build_options


@click.command()
@add_flags(ModelOptions, "device", "model_dir", "esm_dir")
def download(**values: Any) -> None:
    """Fetch and convert ESM-2 now, for later use offline, or repair a damaged copy. `--device cuda` needs no GPU."""
    from foldcut.inference.cards import load_card
    from foldcut.inference.device import resolve_device
    from foldcut.inference.esm.encoder import Readout
    from foldcut.inference.esm.weights import convert_checkpoint

    runtime = build_options(ModelOptions, values).build_runtime()
    # With a GPU, `auto` still runs small jobs on the CPU.
    devices = {"cpu", resolve_device("auto")} if runtime.device == "auto" else {runtime.device}
    readouts = [Readout.from_card(load_card(name, runtime.model_dir)) for name in ("seqnet", "seqnamer", "features")]
    graphs = [
        convert_checkpoint(item.checkpoint, item.head_mask, runtime.esm_dir, int8=device == "cpu")
        for device in sorted(devices)
        for item in readouts
    ]
    click.echo("\n".join(map(str, dict.fromkeys(graphs))))
