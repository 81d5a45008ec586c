"""Runs `foldcut-train` in the test process, and checks what it exports."""

import json

from click.testing import CliRunner

import foldcut
from foldcut_training.cli import main


def run_train(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def train_one_epoch(method, *options, run, chain_count=4, exit_code=0):
    return run_train(
        method, "--run", run, "--rounds", 1, "--chains-a-round", chain_count, *options, exit_code=exit_code
    )


def train_and_export(method, *options, run, model_directory, chain_count=4):
    """Return the validation scores."""
    train_one_epoch(method, *options, run=run, chain_count=chain_count)
    return json.loads(run_train("export", run, "-o", model_directory).stdout)


def assert_served(model_directory, method, source):
    """Check that `source` is segmented by the model in `model_directory`, and return the segmentation."""
    version = json.loads((model_directory / f"{method}.json").read_text())["version"]
    (result,) = foldcut.predict(source, method, model_dir=model_directory)
    assert result.segmentation.method == f"{method}-{version}"
    return result.segmentation
