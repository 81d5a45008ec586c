"""The training loop of every network: seeded, resumable, and with checkpoints and progress."""

import copy
import functools
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from foldcut.errors import SetupError
from foldcut.inference.cards import ModelCard, load_card

from .checkpoints import CHECKPOINT_FILE, Checkpoint, load_checkpoint, save_checkpoint
from .dataset import Example
from .recipe import Recipe

_AVERAGE_DECAY = 0.998
_WARM_UP_FRACTION, _DECAY_FRACTION, _FINAL_RATE_SCALE = 0.01, 0.7, 0.005


@dataclass(frozen=True)
class TrainingConfig:
    """The options that are not part of a recipe."""

    run: Path
    """The directory for the checkpoint and the history."""
    epoch_count: int
    """An epoch is the work between two checkpoints."""
    seed: int = 0
    device: str = "cpu"
    resume: bool = False
    start_from: Path | None = None
    """A run, or a directory of exported models. Its weights initialise the layers of the same name and shape."""
    keep_last: bool = False
    """Whether to keep the last epoch's weights, and not those with the best validation score."""
    worker_count: int = 0
    """The processes that sample and collate batches; with 0, the training process does. The weights are the same."""


class ExportResult(NamedTuple):
    """The contents of a model card."""

    files: dict[str, bytes]
    """Keyed by suffix."""
    settings: dict[str, Any]
    scores: dict[str, float]
    """Measured on the validation set."""


class TrainingTask[Step, Batch = Step](ABC):
    """A model with its data, loss and validation. A Step describes one optimiser step, and a Batch holds its arrays."""

    model: nn.Module
    train: Sequence[Example]
    valid: Sequence[Example]
    patience: int | None = None
    """If set, the learning rate is constant instead of decaying, and training stops this many epochs after the best."""

    @classmethod
    @abstractmethod
    def build(cls, recipe: Recipe) -> Self:
        """Return the untrained task, with the data that `recipe` names."""

    @abstractmethod
    def export(self) -> ExportResult:
        """Return the current model as ONNX, checked against torch, with settings chosen on the validation set."""

    def add_ensemble_members(self, others: Sequence[TrainingTask[Any, Any]]) -> None:
        """Replace the model by the average of itself and the models of `others`."""
        raise SetupError("only seqnet runs can be exported together")

    def read_exported_weights(self, card: ModelCard) -> dict[str, Tensor]:
        """Return the torch weights of the exported model that `card` describes."""
        raise SetupError(f"--start-from must be a run for {card.name}, got a directory of exported models")

    @abstractmethod
    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        """Return optimisers that partition the model's parameters, each at its peak learning rate."""

    @abstractmethod
    def sample_steps(self, rng: np.random.Generator) -> list[Step]:
        """Return one epoch's steps, sampled with `rng`."""

    def collate(self, step: Step) -> Batch:
        """Return the batch of `step`. This may run in a worker process, so it must not use torch's generator."""
        return cast("Batch", step)

    @abstractmethod
    def compute_losses(self, step: Batch, device: torch.device) -> Iterable[Tensor]:
        """Yield the loss terms of the collated `step` on `device`. Each is back-propagated alone, to bound memory."""

    @abstractmethod
    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the validation metrics of `model` on `device`. The first is the one to maximise."""


def choose_device(name: str) -> torch.device:
    """Return the torch device for `name`, which is `auto`, `cpu` or `cuda`."""
    if name == "cuda" and not torch.cuda.is_available():
        raise SetupError("--device is cuda, but torch finds no CUDA device")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that uses bfloat16 if `device` supports it natively, since emulation is slow."""
    is_native = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


def train(task: TrainingTask[Any, Any], config: TrainingConfig, recipe: dict[str, Any]) -> None:
    """Train `task` as `config` says, and save a checkpoint with `recipe` after each epoch."""
    device, saved = choose_device(config.device), _load_resumable_checkpoint(config, recipe)
    if config.start_from and not saved:
        _load_initial_weights(task, config.start_from, recipe["method"])
    model, optimisers = task.model.to(device), task.build_optimisers()
    peak_rates = [optimiser.param_groups[0]["lr"] for optimiser in optimisers]
    decays = task.patience is None
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(_AVERAGE_DECAY), use_buffers=True)  # type: ignore[no-untyped-call]
    history: list[dict[str, float]] = []
    best_weights = model.state_dict()
    if saved:
        model.load_state_dict(saved["model"])
        average.module.load_state_dict(saved["average"])
        for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)
        history, best_weights = saved["history"], saved["weights"]

    epochs = range(len(history), config.epoch_count)
    plans = _map_in_workers(functools.partial(_plan_epoch, task, config.seed), epochs, config.worker_count)
    for epoch, (torch_seed, steps) in zip(epochs, plans, strict=True):
        if task.patience is not None and history and epoch - _find_best_epoch(history) > task.patience:
            break
        start_time, total_loss = time.monotonic(), torch.zeros((), device=device)
        torch.manual_seed(torch_seed)
        model.train()
        batches = _map_in_workers(task.collate, steps, config.worker_count, pin_memory=device.type == "cuda")
        for number, batch in enumerate(batches, 1):
            for loss in task.compute_losses(batch, device):
                loss.backward()  # type: ignore[no-untyped-call]
                total_loss += loss.detach()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True, foreach=True)
            scale = _compute_rate_scale((epoch + number / len(steps)) / config.epoch_count) if decays else 1.0
            for optimiser, peak_rate in zip(optimisers, peak_rates, strict=True):
                for group in optimiser.param_groups:
                    group["lr"] = peak_rate * scale
                optimiser.step()
                optimiser.zero_grad()
            # The average is reset at each early step, when the weights still move too fast for it.
            average.n_averaged.fill_(int(epoch >= (config.epoch_count / 5 if decays else 1)))
            average.update_parameters(model)

        with torch.no_grad():
            metrics = task.validate(average.module.eval(), device)
        history.append(metrics | {"loss": total_loss.item() / len(steps), "seconds": time.monotonic() - start_time})
        if config.keep_last or _find_best_epoch(history) == epoch:
            best_weights = copy.deepcopy(average.module.state_dict())
        checkpoint = {
            "model": model.state_dict(),
            "average": average.module.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in optimisers],
        }
        save_checkpoint(checkpoint | {"weights": best_weights, "recipe": recipe, "history": history}, config.run)
        summary = "  ".join(f"{name} {value:.4g}" for name, value in history[-1].items())
        print(f"round {epoch + 1}/{config.epoch_count}  {summary}", file=sys.stderr, flush=True)


def _load_resumable_checkpoint(config: TrainingConfig, recipe: dict[str, Any]) -> Checkpoint | None:
    if not (config.run / CHECKPOINT_FILE).exists():
        return None
    if not config.resume:
        raise SetupError(f"--run {config.run} already holds a checkpoint: pass --resume, or choose another directory")
    saved = load_checkpoint(config.run)
    if changed := [key for key in recipe if key != "command" and saved["recipe"].get(key) != recipe[key]]:
        raise SetupError(f"--run {config.run} cannot resume, since it was started with another {', '.join(changed)}")
    return saved


def _load_initial_weights(task: TrainingTask[Any, Any], directory: Path, method: str) -> None:
    if (directory / f"{method}.json").exists():
        source = task.read_exported_weights(load_card(method, directory))
    else:
        source = load_checkpoint(directory)["weights"]
    shapes = {name: values.shape for name, values in task.model.state_dict().items()}
    matching = {name: values for name, values in source.items() if shapes.get(name) == values.shape}
    if 2 * len(matching) < len(shapes):
        raise SetupError(
            f"--start-from {directory} matches only {len(matching)} of {len(shapes)} parameters; use the same widths"
        )
    task.model.load_state_dict(matching, strict=False)


def _plan_epoch[Step](task: TrainingTask[Step, Any], seed: int, epoch: int) -> tuple[int, list[Step]]:
    """Return the torch seed and the steps. Seeding by epoch makes a resumed run equal an uninterrupted one."""
    rng = np.random.default_rng([seed, epoch])
    return int(rng.integers(2**62)), task.sample_steps(rng)


def _map_in_workers(
    function: Callable[[Any], Any], items: Any, worker_count: int, *, pin_memory: bool = False
) -> Iterable[Any]:
    """Apply `function` to the sequence `items` in order, in forked processes that share the task's data."""
    if not worker_count:
        return map(function, items)
    return DataLoader(
        items,
        batch_size=None,
        collate_fn=function,
        num_workers=worker_count,
        pin_memory=pin_memory,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # without its own, it would advance the generator that dropout uses
    )


def _compute_rate_scale(progress: float) -> float:
    """Return the learning rate's factor at `progress` in [0, 1]: a warm-up, a plateau, and a linear decay."""
    return min(progress / _WARM_UP_FRACTION, 1.0, (1.0 - progress) / _DECAY_FRACTION + _FINAL_RATE_SCALE)


def _find_best_epoch(history: list[dict[str, float]]) -> int:
    return int(np.argmax([next(iter(metrics.values())) for metrics in history]))
