"""The command that caches ESM-2's output for training, and fits its readout."""

from pathlib import Path

import click

from foldcut.cli.flags import COUNT, FILE, NEW_DIRECTORY, add_flags
from foldcut.errors import SetupError
from foldcut.options import ModelOptions

_DEFAULT_ESM = "facebook/esm2_t30_150M_UR50D"


@click.command()
@click.argument("tables", type=FILE, nargs=-1, required=True)
@click.option("--output", "-o", type=NEW_DIRECTORY, required=True, help="The cache. An existing one is added to.")
@click.option("--structures", type=FILE, help="Fit a new readout to these. Without it, the shipped one is used.")
@click.option("--checkpoint", default=_DEFAULT_ESM, show_default=True, help="The size of ESM-2, for a new readout.")
@click.option("--readout-chains", type=COUNT, default=250, show_default=True)
@click.option("--heads", type=COUNT, default=64, show_default=True, help="The attention heads of a new readout.")
@click.option("--limit", type=COUNT, help="At most this many chains of each table, the most useful first.")
@click.option("--maps/--no-maps", default=True, help="Whether to store attention maps. seqnamer does not need them.")
@click.option("--seed", type=int, default=0)
@add_flags(ModelOptions, "device")
@add_flags(ModelOptions, "esm_dir")
def esm(
    tables: tuple[Path, ...],
    output: Path,
    structures: Path | None,
    checkpoint: str,
    readout_chains: int,
    heads: int,
    limit: int | None,
    maps: bool,
    seed: int,
    device: str,
    esm_dir: Path | None,
) -> None:
    """Cache ESM-2's output for the tables' sequences. An interrupted run continues where it stopped."""
    from foldcut.inference.cards import load_card
    from foldcut.inference.esm.encoder import READOUT_SUFFIX, Encoder

    from ..dataset import load_examples
    from ..esm.cache import READOUT_FILE, EsmCache, sort_by_priority
    from ..esm.network import EsmNetwork
    from ..esm.readout import fit_readout
    from ..loop import choose_device

    runtime = ModelOptions(device="cpu", esm_dir=esm_dir).build_runtime()
    if not (output / READOUT_FILE).exists():
        if structures:
            examples = load_examples(structures, need_coordinates=True)
            readout = fit_readout(checkpoint, runtime.esm_dir, examples, readout_chains, heads, seed).to_bytes()
        elif checkpoint == _DEFAULT_ESM:
            readout = load_card("seqnet").read(READOUT_SUFFIX)
        else:
            raise SetupError(f"--checkpoint {checkpoint} needs --structures, to fit its readout to")
        output.mkdir(parents=True, exist_ok=True)
        (output / READOUT_FILE).write_bytes(readout)
    cache = EsmCache(output)
    sequences = [
        example.sequence
        for table in tables
        for example in sort_by_priority(load_examples(table, keep_near_test=True))[:limit]
    ]
    if choose_device(device).type == "cuda":  # sorted, so that each shard is one batch with little padding
        cache.extend(sorted(sequences, key=len), EsmNetwork(cache.readout, runtime.esm_dir).cuda(), with_maps=maps)
    else:
        cache.extend(sequences, Encoder(cache.readout, runtime), with_maps=maps)


COMMANDS = [esm]
