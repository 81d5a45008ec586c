"""Builds a run's task from its checkpoint, and exports it."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from .checkpoints import Checkpoint, load_checkpoint
from .export import write_model
from .loop import TrainingTask
from .recipe import Recipe

_TASKS = {
    "structnet": "pairnet.structnet:StructTask",
    "seqnet": "pairnet.seqnet:SeqTask",
    "screen": "disorder_filter:DisorderFilterTask",
    "namer": "namer.structure:StructureNamerTask",
    "seqnamer": "namer.sequence:SequenceNamerTask",
    "features": "distdom.heads:HeadsTask",
    "distdom": "distdom.task:DistDomTask",
}


def build_task(recipe: Recipe) -> TrainingTask[Any, Any]:
    """Return the untrained task that `recipe` describes."""
    kind: type[TrainingTask[Any, Any]] = resolve_name(f"{__package__}.{_TASKS[recipe['method']]}")
    return kind.build(recipe)


def load_trained_task(run: Path) -> tuple[TrainingTask[Any, Any], Checkpoint]:
    """Return the task of the directory `run`, with the weights to export loaded, and its checkpoint."""
    checkpoint = load_checkpoint(run)
    task = build_task(Recipe(checkpoint["recipe"]))
    task.model.load_state_dict(checkpoint["weights"])
    return task, checkpoint


def export_runs(runs: Sequence[Path], directory: Path) -> dict[str, float]:
    """Export the average of `runs` to `directory` as one model. Return its scores on the first's validation set."""
    tasks, checkpoints = zip(*map(load_trained_task, runs), strict=True)
    task, *others = tasks
    if others:
        task.add_ensemble_members(others)
    exported = task.export()
    ids = list(dict.fromkeys(example.id for member in tasks for example in member.train))
    notes = {
        "command": " && ".join(checkpoint["recipe"]["command"] for checkpoint in checkpoints),
        "rounds_done": sum(len(checkpoint["history"]) for checkpoint in checkpoints),
        "parameters": sum(parameter.numel() for parameter in task.model.parameters()),
        "data": {"train": len(ids), "valid": len(task.valid)},
        "valid_scores": exported.scores,
    }
    write_model(directory, checkpoints[0]["recipe"]["method"], exported.files, exported.settings, notes, ids)
    return dict(exported.scores)
