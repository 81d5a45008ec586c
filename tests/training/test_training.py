"""Every method, from labelled chains to a served model, at toy size."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import foldcut
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY, load_card
from foldcut.inference.sessions import open_session
from foldcut.methods.pairnet.network import pad_and_stack
from foldcut.methods.structnet import build_network_inputs
from foldcut_training import loop
from foldcut_training.checkpoints import CHECKPOINT_FILE, load_checkpoint
from foldcut_training.dataset import load_examples, save_examples
from foldcut_training.namer.network import SequenceEmbedder
from foldcut_training.pairnet.network import NetworkSize
from foldcut_training.pairnet.onnx_weights import read_onnx_weights
from foldcut_training.pairnet.structnet import StructNetwork
from foldcut_training.runs import load_trained_task

from support.inputs import UBIQUITIN, build_polyubiquitin
from support.synthetic_chains import load_single_domains
from support.training import assert_served, run_train, train_and_export, train_one_epoch


def assert_same_weights(first_run, second_run, tolerance=0.0):
    weights = (load_checkpoint(run)["weights"] for run in (first_run, second_run))
    torch.testing.assert_close(*weights, atol=tolerance, rtol=0)


def get_first_loss(run):
    return load_checkpoint(run)["history"][0]["loss"]


def run_graph(card, suffix, batch):
    return tuple(map(torch.from_numpy, open_session(card.read(suffix), "cpu").run(None, batch)))


def run_network(network, batch):
    with torch.no_grad():
        return network.eval()(**{name: torch.from_numpy(values) for name, values in batch.items()})


@pytest.fixture(scope="module")
def structnet_command(table_options):
    schedule = ["--rounds", 3, "--chains-a-round", 24, "--keep-last", "--rate", 0.01]
    return ["structnet", *table_options, *schedule, "--coarse-blocks", 1, "--run"]


@pytest.fixture(scope="module")
def structnet_run(structnet_command, tmp_path_factory):
    run = tmp_path_factory.mktemp("structnet")
    run_train(*structnet_command, run)
    return run


def test_structnet_learns_and_is_served(structnet_run, small_table, tmp_path):
    history = json.loads((structnet_run / "history.json").read_text())
    assert history[-1]["loss"] < 0.8 * history[0]["loss"]
    exported = json.loads(run_train("export", structnet_run, "-o", tmp_path).stdout)
    served = run_train("evaluate", small_table, "--method", "structnet", "--model-dir", tmp_path, "--jobs", 1)
    assert json.loads(served.stdout)["iou"] == pytest.approx(exported["iou"], abs=0.01)
    assert_served(tmp_path, "structnet", build_polyubiquitin(2)[0])
    ids = gzip.decompress((tmp_path / "structnet.ids.txt.gz").read_bytes()).decode().split()
    assert ids == [example.id for example in load_examples(small_table)]
    (tmp_path / "structnet.onnx").write_bytes(b"damaged")
    with pytest.raises(foldcut.SetupError, match="checksum"):
        load_card("structnet", tmp_path).read(".onnx")


def test_resumed_run_equals_an_uninterrupted_one(structnet_command, structnet_run, tmp_path, monkeypatch):
    def save_and_interrupt(*arguments, save=loop.save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "save_checkpoint", save_and_interrupt)
        run_train(*structnet_command, tmp_path, exit_code=1)
    assert "--resume" in run_train(*structnet_command, tmp_path, exit_code=2).output
    assert "seed" in run_train(*structnet_command, tmp_path, "--resume", "--seed", 1, exit_code=2).output
    run_train(*structnet_command, tmp_path, "--resume")
    assert_same_weights(structnet_run, tmp_path)


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")
def test_workers_do_not_change_the_weights(structnet_command, structnet_run, tmp_path):
    run_train(*structnet_command, tmp_path, "--workers", 2)
    assert_same_weights(structnet_run, tmp_path)


def test_run_starts_from_another_and_learns_from_teachers(structnet_run, table_options, tmp_path):
    options = ["structnet", *table_options, "--coarse-blocks", 1, "--start-from", structnet_run, "--rate", 0]
    train_one_epoch(*options, run=tmp_path / "labels")
    assert_same_weights(structnet_run, tmp_path / "labels", 1e-6)
    train_one_epoch(*options, "--coarse-blocks", 9, run=tmp_path / "too_deep", exit_code=2)

    # An untrained network's loss hardly depends on its targets, so the student is the shipped one.
    options = ["structnet", *table_options, "--start-from", SHIPPED_MODEL_DIRECTORY, "--rate", 0]
    train_one_epoch(*options, run=tmp_path / "no_teachers")
    options += ["--teacher", structnet_run, "--teacher", SHIPPED_MODEL_DIRECTORY]
    train_one_epoch(*options, run=tmp_path / "teachers")
    train_one_epoch(*options, "--teacher-share", 0, run=tmp_path / "unused_teachers")
    assert get_first_loss(tmp_path / "teachers") != pytest.approx(get_first_loss(tmp_path / "no_teachers"), rel=1e-3)
    assert get_first_loss(tmp_path / "unused_teachers") == pytest.approx(get_first_loss(tmp_path / "no_teachers"))


def test_lean_network_is_exported_and_its_weights_are_recovered(table_options, tmp_path):
    options = [*table_options, "--coarse-blocks", 1, "--fine-heads", 0, "--bare-stem"]
    train_and_export("structnet", *options, run=tmp_path / "first", model_directory=tmp_path, chain_count=30)
    assert_served(tmp_path, "structnet", build_polyubiquitin(2)[0])
    weights = load_checkpoint(tmp_path / "first")["weights"]
    assert NetworkSize.from_weights(weights) == NetworkSize(
        coarse_blocks=1, bare_blocks=1, fine_heads=0, bare_last=True, bare_stem=True
    )
    assert weights["network.token_factors.weight"].any()
    train_one_epoch("structnet", *options, "--start-from", tmp_path, "--rate", 0, "--seed", 1, run=tmp_path / "second")
    assert_same_weights(tmp_path / "first", tmp_path / "second", 1e-6)


def test_shipped_structnet_weights_reproduce_its_outputs():
    card = load_card("structnet")
    weights = read_onnx_weights(card)
    network = StructNetwork(NetworkSize.from_weights(weights))
    network.load_state_dict(weights)
    batch = pad_and_stack([build_network_inputs(build_polyubiquitin(2)[0].coordinates)], 152)
    torch.testing.assert_close(run_network(network, batch), run_graph(card, ".onnx", batch), atol=5e-3, rtol=5e-3)


def test_hybrid_is_deterministic_and_served(dataset, tmp_path):
    tables = ["--train", dataset / "train.tsv.gz", "--valid", dataset / "valid.tsv.gz"]
    scores = [json.loads(run_train("hybrid", *tables, "-o", tmp_path / name).stdout) for name in "ab"]
    assert scores[0]["count"] > 0.8
    assert (tmp_path / "a" / "hybrid.json").read_text() == (tmp_path / "b" / "hybrid.json").read_text()
    assert len(assert_served(tmp_path / "a", "hybrid", dataset / "structures" / "c1.pdb").domains) == 2


def test_seqnet_ensemble_averages_its_members(table_options, small_table, structnet_run, esm_cache, tmp_path):
    train_and_export("screen", *table_options, "--width", 16, run=tmp_path / "screen", model_directory=tmp_path)
    options = [*table_options, "--coarse-blocks", 1, "--esm-cache", esm_cache, "--screen", tmp_path]
    runs = tmp_path / "first", tmp_path / "second"
    train_one_epoch("seqnet", *options, "--start-from", structnet_run, run=runs[0])
    train_one_epoch("seqnet", *options, "--seed", 1, run=runs[1])
    run_train("export", runs[0], structnet_run, "-o", tmp_path, exit_code=2)
    run_train("export", *runs, "-o", tmp_path)

    card, tasks = load_card("seqnet", tmp_path), [load_trained_task(run)[0] for run in runs]
    batch = pad_and_stack([tasks[0].cache.get_encoding(load_examples(small_table)[0].sequence)], 80)
    members = (run_network(task.model, batch) for task in tasks)
    for actual, first, second in zip(run_graph(card, ".onnx", batch), *members, strict=True):
        assert (first - second).abs().max() > 0.1
        torch.testing.assert_close(actual, (first + second) / 2, atol=5e-3, rtol=0)
    assert card.settings["esm"] == "facebook/esm2_t6_8M_UR50D"
    assert_served(tmp_path, "seqnet", UBIQUITIN)


def test_features_and_distdom_are_served(table_options, small_table, esm_cache, tmp_path):
    models, examples = tmp_path / "models", load_examples(small_table)
    (tmp_path / "pssm.tsv").write_text("sequence\n" + "".join(f"{example.sequence}\n" for example in examples))
    residue_count = sum(len(example.sequence) for example in examples)
    np.save(tmp_path / "pssm.npy", np.random.default_rng(0).integers(-4, 5, (residue_count, 20)))
    (tmp_path / "a3m").mkdir()
    for example in examples:
        (tmp_path / "a3m" / f"{example.id}.a3m").write_text(f">query\n{example.sequence}\n>hit\n{example.sequence}\n")
    options, pssms = [*table_options, "--esm-cache", esm_cache], ["--pssms", tmp_path / "pssm.tsv"]
    train_and_export("features", *options, *pssms, run=tmp_path / "features", model_directory=models)
    options += ["--model-dir", models, "--profiles", tmp_path / "a3m"]
    ablations = [
        [*pssms, "--map-width", 2, "--profile-width", 0, "--no-normalise", "--threshold", 8],
        ["--map-width", 0, "--profile-width", 2, "--boundary-weight", 10],
    ]
    for number, ablation in enumerate(ablations):
        train_and_export("distdom", *options, *ablation, run=tmp_path / str(number), model_directory=models)
        assert_served(models, "distdom", UBIQUITIN)


@pytest.fixture(scope="module")
def namer_directory(domain_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("namer")
    run_train("relatives", domain_table, "--each", 1, "-o", directory / "relatives.npz")
    options = ["--train", domain_table, "--valid", domain_table, "--relatives", directory / "relatives.npz"]
    train_and_export("namer", *options, run=directory / "run", model_directory=directory, chain_count=32)
    return directory


@pytest.fixture(scope="module")
def seqnamer_options(domain_table, esm_cache, namer_directory):
    tables = ["--train", domain_table, "--valid", domain_table, "--contexts", domain_table]
    return [*tables, "--esm-cache", esm_cache, "--model-dir", namer_directory, "--width", 32, "--pooled-width", 48]


def test_both_classifiers_are_served_with_their_training_domains(namer_directory, seqnamer_options, tmp_path):
    assert json.loads((namer_directory / "namer.json").read_text())["valid_scores"]["superfamily"] == 1
    chain = load_single_domains()[2]
    (result,) = foldcut.predict(chain, annotate=True, domains=1, model_dir=namer_directory)
    assert result.domains[0].nearest in ("d20", "d21", "d22")
    with pytest.raises(foldcut.SetupError, match="namer"):
        foldcut.predict(UBIQUITIN, annotate=True, model_dir=namer_directory)

    train_and_export("seqnamer", *seqnamer_options, run=tmp_path / "first", model_directory=namer_directory)
    (result,) = foldcut.predict(UBIQUITIN, annotate=True, model_dir=namer_directory)
    assert result.domains[0].nearest in {f"d{fold}{copy}" for fold in range(4) for copy in range(3)}
    options = ["--start-from", namer_directory, "--rate", 1e-12, "--seed", 1]
    train_one_epoch("seqnamer", *seqnamer_options, *options, run=tmp_path / "second")
    assert_same_weights(tmp_path / "first", tmp_path / "second", 1e-6)


def test_shipped_seqnamer_weights_reproduce_its_outputs(seqnamer_options, tmp_path):
    train_one_epoch("seqnamer", *seqnamer_options, run=tmp_path)
    card = load_card("seqnamer")
    weights = load_trained_task(tmp_path)[0].read_exported_weights(card)
    width, esm_width = weights["project.weight"].shape
    network = SequenceEmbedder(esm_width, width, len(weights["outputs.features.bias"]))
    assert not network.load_state_dict(weights, strict=False).missing_keys
    batch = {"residues": np.random.default_rng(0).standard_normal((50, esm_width), np.float32)}
    torch.testing.assert_close(run_network(network, batch), run_graph(card, ".onnx", batch), atol=1e-4, rtol=0)


def test_seqnamer_trains_on_domains_without_structures(domain_table, seqnamer_options, tmp_path):
    save_examples([replace(domain, coordinates=None) for domain in load_examples(domain_table)], tmp_path / "a.tsv.gz")
    options = ["--train", tmp_path / "a.tsv.gz", "--share", 0, "--share", 1, "--rounds", 3]
    train_one_epoch("seqnamer", *seqnamer_options, *options, run=tmp_path, chain_count=64)
    history = load_checkpoint(tmp_path)["history"]
    assert history[-1]["loss"] < history[0]["loss"]


def rewrite_checkpoint(run, removed_options, changed_options=(), convert_weights=dict):
    """Put the checkpoint in an earlier release's form, and return its weights from before."""
    checkpoint = load_checkpoint(run)
    recipe = {name: value for name, value in checkpoint["recipe"].items() if name not in removed_options}
    weights = {key: convert_weights(checkpoint[key]) for key in ("model", "average", "weights")}
    torch.save(checkpoint | weights | {"recipe": recipe | dict(changed_options)}, run / CHECKPOINT_FILE)
    return checkpoint["weights"]


def assert_loads_and_resumes(method, options, run, expected_weights):
    torch.testing.assert_close(load_trained_task(run)[0].model.state_dict(), expected_weights, check_stride=False)
    train_one_epoch(method, *options, "--resume", "--rounds", 2, run=run)
    assert len(load_checkpoint(run)["history"]) == 2


def test_structnet_checkpoint_of_0_1_0_is_migrated(table_options, small_table, tmp_path):
    options = [*table_options, "--coarse-blocks", 1, "--bare-blocks", 0, "--full-last", "--fine-heads", 4]
    train_one_epoch("structnet", *options, run=tmp_path)
    new_options = {"share", "bare_blocks", "bare_last", "fine_heads", "teacher_share", "bare_stem", "batch_scale"}
    weights = rewrite_checkpoint(tmp_path, new_options, {"valid": str(small_table), "teacher": None})
    assert_loads_and_resumes("structnet", options, tmp_path, weights)


def test_disorder_filter_checkpoint_of_0_2_0_is_migrated(table_options, tmp_path):
    options = [*table_options, "--width", 48]
    train_one_epoch("screen", *options, run=tmp_path)
    assert_loads_and_resumes("screen", options, tmp_path, rewrite_checkpoint(tmp_path, {"width"}))


def test_seqnamer_checkpoint_of_0_2_0_is_migrated(seqnamer_options, tmp_path):
    def add_centres(weights):
        return {f"embedder.{name}": values for name, values in weights.items()} | {"centres.own": torch.zeros(512)}

    options = [*seqnamer_options, "--relatives", __file__]
    train_one_epoch("seqnamer", *options, run=tmp_path)
    new_options = {"width", "pooled_width", "share", "batch_scale"}
    weights = rewrite_checkpoint(tmp_path, new_options, {"relatives": "relatives.npz"}, add_centres)
    assert_loads_and_resumes("seqnamer", options, tmp_path, weights)
