"""Saves and loads a run's checkpoint. No other module knows the forms that earlier releases wrote."""

import json
from pathlib import Path
from typing import Any

import torch

from foldcut.errors import SetupError

CHECKPOINT_FILE = "checkpoint.pt"

type Checkpoint = dict[str, Any]
"""`recipe`, `history`, the `weights` to export, and the `model`, `average` and `optimisers` to resume from."""

_REPEATABLE_OPTIONS = ("train", "valid", "teacher", "contexts", "share")
# For each option that a method has gained, the value that gives the behaviour from before it existed.
_IMPLIED_OPTIONS: dict[str, dict[str, Any]] = {
    "structnet": {"teacher": [], "bare_blocks": 0, "bare_last": False, "fine_heads": 4, "bare_stem": False},
    "seqnamer": {"batch_scale": 1},
}


def load_checkpoint(run: Path) -> Checkpoint:
    """Return the checkpoint in the directory `run`, in the current form."""
    if not (run / CHECKPOINT_FILE).exists():
        raise SetupError(f"{run} holds no {CHECKPOINT_FILE}")
    return _migrate_checkpoint(torch.load(run / CHECKPOINT_FILE, map_location="cpu", weights_only=True))


def save_checkpoint(checkpoint: Checkpoint, run: Path) -> None:
    """Write `checkpoint` atomically to the directory `run`, with its history as JSON."""
    run.mkdir(parents=True, exist_ok=True)
    partial = run / f"{CHECKPOINT_FILE}.partial"
    torch.save(checkpoint, partial)
    partial.replace(run / CHECKPOINT_FILE)
    (run / "history.json").write_text(json.dumps(checkpoint["history"], indent=1))


def _migrate_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    method = checkpoint["recipe"]["method"]
    recipe = {"share": []} | _IMPLIED_OPTIONS.get(method, {}) | checkpoint["recipe"]
    for option in recipe.keys() & _REPEATABLE_OPTIONS:  # 0.1.0 stored one value or None
        if not isinstance(recipe[option], list):
            recipe[option] = [recipe[option]] if recipe[option] else []
    if method == "screen":  # 0.2.0's widths were constants
        recipe["width"] = len(checkpoint["weights"]["layers.0.bias"])
    if method == "seqnamer":  # 0.2.0 stored the fixed superfamily centres beside the network
        for key in ("model", "average", "weights"):
            weights = checkpoint[key].items()
            checkpoint[key] = {
                name.removeprefix("embedder."): values for name, values in weights if not name.startswith("centres.")
            }
        recipe["width"] = len(checkpoint["weights"]["project.bias"])
        recipe["pooled_width"] = len(checkpoint["weights"]["outputs.features.bias"])
    return checkpoint | {"recipe": recipe}
