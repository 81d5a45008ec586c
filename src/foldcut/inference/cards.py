"""A trained model on disk: its files, and the JSON card that describes them."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldcut.errors import SetupError

from .card_migration import migrate_settings

SHIPPED_MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
LIBRARY_FILE = "library.npz"  # the reference library in a `--library` directory
CARD_FORMAT = 1


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 hex digest of the file at `path`."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class _Settings(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise SetupError(f"the model card lacks the setting {name!r}; export the model again")


@dataclass(frozen=True)
class ModelCard:
    """A trained model's files, version and settings."""

    directory: Path
    name: str
    version: str
    files: dict[str, str]
    """The SHA-256 hex digest of each file, by file name."""
    settings: dict[str, Any]

    @property
    def label(self) -> str:
        """The model's name and version, as the `method` column shows them."""
        return f"{self.name}-{self.version}"

    def read(self, suffix: str) -> bytes:
        """Return the content of the model's file that ends in `suffix`, after verifying its checksum."""
        path = self.directory / f"{self.name}{suffix}"
        if not path.exists():
            raise SetupError(f"{path} is missing; export the model again")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.files.get(path.name):
            raise SetupError(f"{path} does not match the checksum in {self.name}.json; export the model again")
        return content


def get_export_times(directory: Path | None) -> tuple[int, ...]:
    """Return the modification time, in nanoseconds, of each card in `directory`, as a key for caches of models."""
    return tuple(card.stat().st_mtime_ns for card in sorted(directory.glob("*.json"))) if directory else ()


def load_card(name: str, model_dir: Path | None = None) -> ModelCard:
    """Return the card of the model `name`, with its settings migrated to the current form.

    The card comes from `model_dir` if that directory has one for the model, and from the shipped models otherwise.
    """
    if model_dir is not None and not any(model_dir.glob("*.json")):
        raise SetupError(f"--model-dir {model_dir} holds no model card; `foldcut-train export` writes one")
    directory = model_dir if model_dir and (model_dir / f"{name}.json").exists() else SHIPPED_MODEL_DIRECTORY
    path = directory / f"{name}.json"
    try:
        card = json.loads(path.read_bytes(), object_hook=_Settings)
        if card["format"] > CARD_FORMAT:
            raise SetupError(f"{path} has format {card['format']}, above {CARD_FORMAT}; upgrade to a newer foldcut")
        migrate_settings(name, card["settings"])
        return ModelCard(directory, name, card["version"], card["files"], card["settings"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise SetupError(f"{path} is not a readable model card: {error!r}") from None
