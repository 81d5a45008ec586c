"""The commands that train, export and evaluate each method."""

import json
import os
import shlex
import sys
from itertools import compress
from pathlib import Path
from typing import Any

import click

from foldcut.cli.flags import COUNT, DIRECTORY, FILE, NEW_DIRECTORY, Decorator, add_flags, combine_decorators
from foldcut.methods.registry import METHODS
from foldcut.options import ModelOptions

_NON_NEGATIVE = click.IntRange(min=0)

_data_options = combine_decorators(
    click.option("--train", type=FILE, multiple=True, required=True, help="A table of labelled chains. Repeatable."),
    click.option("--valid", type=FILE, multiple=True, required=True, help="A table to choose settings on. Repeatable."),
    click.option("--seed", type=int, default=0, show_default=True),
)
screen_option = click.option("--screen", type=DIRECTORY, help="An exported disorder filter, if not the shipped one.")
_cache_option = click.option("--esm-cache", type=DIRECTORY, required=True, help="From `foldcut-train esm`.")
_share_option = click.option(
    "--share", type=click.FloatRange(min=0), multiple=True, help="The fraction of the samples, for each --train."
)
_start_option = click.option("--start-from", type=DIRECTORY, help="A run, or exported models, for the initial weights.")
_BATCH_SCALE_HELP = "A factor on the batch size. 8 suits a GPU."
_pair_options = combine_decorators(
    click.option("--coarse-width", type=COUNT),
    click.option("--fine-width", type=COUNT),
    click.option("--token-width", type=COUNT),
    click.option("--residue-width", type=COUNT),
    click.option("--weight-decay", type=click.FloatRange(min=0)),
    _start_option,
    _share_option,
    click.option("--batch-scale", type=COUNT, help=_BATCH_SCALE_HELP),
    click.option("--dropout", type=click.FloatRange(0, 1)),
    click.option("--size-exponent", type=click.FloatRange(0, 1), help="Higher gives small domains more weight."),
    click.option("--link", type=click.FloatRange(0, 1), help="The decoder's link. Export chooses it by default."),
)


def _add_loop_options(epochs: int, chains_per_epoch: int) -> Decorator:
    return combine_decorators(
        _data_options,
        click.option("--run", type=NEW_DIRECTORY, required=True, help="The directory for the checkpoint."),
        click.option("--rounds", type=COUNT, default=epochs, show_default=True, help="The number of epochs."),
        click.option("--chains-a-round", type=COUNT, default=chains_per_epoch, show_default=True),
        click.option("--rate", type=float, help="The peak learning rate."),
        click.option("--hold-out", type=click.FloatRange(0, 1), default=0.0, help="The fraction of chains to omit."),
        click.option("--keep-last", is_flag=True, help="Export the last epoch, and not the best on --valid."),
        click.option("--resume", is_flag=True, help="Continue from the checkpoint."),
        click.option(
            "--workers", type=_NON_NEGATIVE, default=0, help="Processes that prepare batches, to keep a GPU busy."
        ),
        add_flags(ModelOptions, "device"),
    )


def _format_command_line() -> str:
    """Return the command line for a model card, with absolute paths shortened."""
    words = ("/".join(Path(word).parts[-2:]) if os.path.isabs(word) else word for word in sys.argv[1:])
    return shlex.join(["foldcut-train", *(word for word in words if word != "--resume")])


def _train(method: str, options: dict[str, Any]) -> None:
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "20000")  # there are many shapes of batch
    import torch

    from ..loop import TrainingConfig, train
    from ..recipe import Recipe
    from ..runs import build_task

    config = TrainingConfig(
        options.pop("run"),
        options.pop("rounds"),
        options["seed"],
        options.pop("device"),
        options.pop("resume"),
        options.pop("start_from", None),
        options.pop("keep_last"),
        options.pop("workers"),
    )
    recipe = json.loads(json.dumps({"method": method, "command": _format_command_line(), **options}, default=str))
    torch.manual_seed(config.seed)
    train(build_task(Recipe(recipe)), config, recipe)


@click.command()
@_add_loop_options(epochs=14, chains_per_epoch=6000)
@_pair_options
@click.option("--coarse-blocks", type=COUNT, default=4, show_default=True)
@click.option(
    "--bare-blocks", type=_NON_NEGATIVE, default=3, show_default=True, help="Coarse blocks with no convolutions."
)
@click.option("--bare-last/--full-last", default=True, show_default=True, help="The same for the last block.")
@click.option("--bare-stem/--full-stem", default=False, show_default=True, help="Whether the stem skips the fine map.")
@click.option(
    "--fine-heads", type=_NON_NEGATIVE, default=2, show_default=True, help="Of the last block; 0 omits the block."
)
@click.option("--models", type=FILE, help="A table of predicted structures, whose disorder is appended as tails.")
@click.option("--teacher", type=DIRECTORY, multiple=True, help="A structnet run or model to learn from. Repeatable.")
@click.option("--teacher-share", type=click.FloatRange(0, 1), help="The teacher's fraction of the targets.")
def structnet(**options: Any) -> None:
    """Train the pair network on structures."""
    _train("structnet", options)


@click.command()
@_add_loop_options(epochs=14, chains_per_epoch=5000)
@_pair_options
@_cache_option
@screen_option
@click.option("--coarse-blocks", type=COUNT)
def seqnet(**options: Any) -> None:
    """Train the pair network on the chains that are in the ESM-2 cache."""
    _train("seqnet", options)


@click.command()
@_add_loop_options(epochs=6, chains_per_epoch=12000)
@click.option("--width", type=COUNT, default=64, show_default=True)
def screen(**options: Any) -> None:
    """Train the disorder filter, which removes obvious disorder from a sequence before ESM-2 runs."""
    _train("screen", options)


@click.command()
@_add_loop_options(epochs=20, chains_per_epoch=24000)
@click.option("--relatives", type=FILE, required=True, help="From `foldcut-train relatives`.")
def namer(**options: Any) -> None:
    """Train the network that embeds a domain's structure. --train and --valid are tables of classified domains."""
    _train("namer", options)


@click.command()
@_add_loop_options(epochs=10, chains_per_epoch=12000)
@_cache_option
@_share_option
@_start_option
@click.option("--width", type=COUNT, default=192, show_default=True)
@click.option("--pooled-width", type=COUNT, default=768, show_default=True, help="The features pooled over a domain.")
@click.option("--batch-scale", type=COUNT, default=1, help=_BATCH_SCALE_HELP)
@click.option("--relatives", type=FILE, hidden=True, expose_value=False, deprecated="It has no effect.")
@click.option(
    "--threshold", type=click.FloatRange(0, 1), help="For reporting a superfamily. Export chooses it by default."
)
@click.option("--contexts", type=FILE, multiple=True, help="A table of cached chains that may hold the domains.")
@add_flags(ModelOptions, "model_dir")
def seqnamer(**options: Any) -> None:
    """Train the network that classifies a domain from ESM-2's output, to agree with the namer."""
    _train("seqnamer", options)


@click.command()
@_add_loop_options(epochs=4, chains_per_epoch=600)
@_cache_option
@click.option("--pssms", type=FILE, help="A table of sequences, with their log-odds in NAME.npy.")
@click.option("--profile-from", type=DIRECTORY, help="Instead of --pssms: exported models, whose profile head is kept.")
def features(**options: Any) -> None:
    """Train the two heads that estimate a profile and a distance map. --train and --valid are structures."""
    _train("features", options)


@click.command()
@_add_loop_options(epochs=10, chains_per_epoch=4000)
@_cache_option
@add_flags(ModelOptions, "model_dir")
@click.option("--pssms", type=FILE, help="Real PSSMs to mix in, as for `features`.")
@click.option("--profiles", type=DIRECTORY, help="Real profiles to mix in, as for `foldcut predict`.")
@click.option("--threshold", type=float, default=12.0, show_default=True, help="Angstroms; the paper tries 8, 12, 16.")
@click.option("--normalise/--no-normalise", default=True, help="Min-max normalise the distance map.")
@click.option("--map-width", type=_NON_NEGATIVE, default=16, show_default=True, help="64 in the paper; 0 for 1D alone.")
@click.option(
    "--profile-width", type=_NON_NEGATIVE, default=16, show_default=True, help="64 in the paper; 0 for 2D alone."
)
@click.option("--patch", type=click.IntRange(1, 8), default=4, show_default=True, help="The map's; 1 in the paper.")
@click.option("--gate/--no-gate", default=True, help="Learn whether a chain has several domains. Not in the paper.")
@click.option("--shortcuts/--no-shortcuts", default=True, help="Past the pooling and the attention. Not in the paper.")
@_share_option
@click.option("--start-from", type=DIRECTORY, help="A run for the initial weights.")
@click.option("--boundary-weight", type=float, default=1.0, show_default=True, help="10 is the paper's weighted loss.")
@click.option("--patience", type=COUNT, help="Use a constant rate, and stop this many epochs after the best.")
def distdom(**options: Any) -> None:
    """Train DistDom. Its estimated inputs come from the features model."""
    _train("distdom", options)


@click.command()
@_data_options
@click.option("--output", "-o", type=NEW_DIRECTORY, required=True, help="The directory for --model-dir.")
def hybrid(train: tuple[Path, ...], valid: tuple[Path, ...], seed: int, output: Path) -> None:
    """Train the hybrid method's SVMs, and export them."""
    from ..dataset import Example, load_examples
    from ..hybrid import train_hybrid

    def load_tables(tables: tuple[Path, ...]) -> list[Example]:
        return [example for table in tables for example in load_examples(table, need_coordinates=True)]

    click.echo(json.dumps(train_hybrid(load_tables(train), load_tables(valid), output, seed, _format_command_line())))


@click.command()
@click.argument("runs", type=DIRECTORY, nargs=-1, required=True)
@click.option("--output", "-o", type=NEW_DIRECTORY, required=True, help="The directory for --model-dir.")
def export(runs: tuple[Path, ...], output: Path) -> None:
    """Write a run's model as ONNX, checked against torch, with its card. Prints its validation scores.

    Several runs of seqnet become one model, which averages them.
    """
    from ..runs import export_runs

    click.echo(json.dumps(export_runs(runs, output)))


@click.command()
@click.argument("table", type=FILE)
@click.option("--method", type=click.Choice(list(METHODS)), required=True)
@click.option("--held-out", type=click.FloatRange(0, 1), help="Only the chains that this --hold-out left out.")
@click.option("--jobs", type=COUNT)
@add_flags(ModelOptions, "model_dir")
@add_flags(ModelOptions, "device")
def evaluate(table: Path, method: str, held_out: float | None, **options: Any) -> None:
    """Score an exported model on a table of labelled chains, as it would be served."""
    from foldcut import predict_iter
    from foldcut.evaluation.metrics import score_chains, summarise

    from .. import dataset
    from ..export import round_scores

    examples = dataset.load_examples(table)
    if held_out is not None:
        examples = list(compress(examples, dataset.select_held_out(examples, held_out)))
    chains = (example.chain for example in examples)
    pairs = []
    for example, result in zip(examples, predict_iter(chains, method, **options), strict=True):
        if result.error or result.segmentation is None:
            raise click.ClickException(str(result.error))
        pairs.append((example.labels, result.segmentation.labels(len(example.sequence)), example.ignored))
    click.echo(json.dumps(round_scores(summarise(score_chains(pairs)))))


COMMANDS = [structnet, screen, seqnet, namer, seqnamer, features, distdom, hybrid, export, evaluate]
