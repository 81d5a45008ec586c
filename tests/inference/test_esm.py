import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

from foldcut import SetupError
from foldcut.core.arrays import sigmoid
from foldcut.core.config import RuntimeConfig
from foldcut.inference.cards import compute_sha256
from foldcut.inference.esm.encoder import Encoder, Readout
from foldcut.inference.esm.weights import Checkpoint, convert_checkpoint, fetch_checkpoint

from support.commands import run_command
from support.inputs import UBIQUITIN
from support.paths import FASTA

SMALL = "facebook/esm2_t6_8M_UR50D"
ALL_HEADS = np.ones((6, 20), bool)


@pytest.mark.parametrize(("padded", "tolerance"), [(True, 2e-3), (False, 0.15)], ids=["float", "int8"])
def test_it_agrees_with_transformers(padded, tolerance):
    import torch
    from transformers import AutoTokenizer, EsmModel

    reference, tokenizer = (
        EsmModel.from_pretrained(SMALL, attn_implementation="eager").eval(),
        AutoTokenizer.from_pretrained(SMALL),
    )
    head = reference.contact_head.regression
    checkpoint = Checkpoint(SMALL, compute_sha256(fetch_checkpoint(SMALL, None)[1]))
    readout = Readout(checkpoint, head.weight.detach().numpy().reshape(6, 1, 20), np.float32(0), np.float32(1))
    sequences = [UBIQUITIN, "MKBZUOX" + UBIQUITIN[20:]]
    for index, encoding in Encoder(readout, RuntimeConfig("cpu", padded=padded)).encode(sequences):
        tokens = tokenizer(sequences[index], return_tensors="pt")
        with torch.no_grad():
            embedding = reference(**tokens).last_hidden_state[0, 1:-1].numpy()
            contacts = reference.predict_contacts(tokens["input_ids"], tokens["attention_mask"])[0].numpy()
        actual_contacts = sigmoid(np.sinh(encoding["pairs"][0]) + head.bias.item())
        assert np.linalg.norm(encoding["embedding"] - embedding) < tolerance * np.linalg.norm(embedding)
        assert np.linalg.norm(actual_contacts - contacts) < tolerance * np.linalg.norm(contacts)


def test_a_local_directory_is_verified_and_converted_once(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDCUT_CACHE", str(tmp_path / "cache"))
    directory = tmp_path / "esm"
    directory.mkdir()
    with pytest.raises(SetupError, match="lacks config"):
        convert_checkpoint(Checkpoint(SMALL, "0" * 64), ALL_HEADS, directory, int8=True)
    weights = [Path(shutil.copy(path, directory)) for path in fetch_checkpoint(SMALL, None)][1]
    with pytest.raises(SetupError, match="checksum"):
        convert_checkpoint(Checkpoint(SMALL, "0" * 64), ALL_HEADS, directory, int8=True)
    checkpoint = Checkpoint(SMALL, compute_sha256(weights))
    graph = convert_checkpoint(checkpoint, ALL_HEADS, directory, int8=True)
    shutil.rmtree(directory)
    assert convert_checkpoint(checkpoint, ALL_HEADS, directory, int8=True) == graph


def test_unused_heads_change_nothing():
    mixes = np.random.default_rng(0).normal(size=(6, 2, 20)).astype(np.float32)
    mixes *= np.random.default_rng(1).random((6, 1, 20)) < [[[0.3]], [[0]], [[1]], [[0.5]], [[0.1]], [[0.5]]]
    checkpoint, sequences = (
        Checkpoint(SMALL, compute_sha256(fetch_checkpoint(SMALL, None)[1])),
        [UBIQUITIN, UBIQUITIN[30:]],
    )
    some_heads, all_heads = (
        dict(
            Encoder(
                Readout(checkpoint, weights, np.float32(0), np.float32(1)), RuntimeConfig("cpu", padded=True)
            ).encode(sequences)
        )
        for weights in (mixes, mixes + np.float32(1e-12))
    )
    for index, name in ((0, "pairs"), (1, "pairs"), (1, "embedding")):
        assert some_heads[index][name] == pytest.approx(all_heads[index][name], abs=1e-3)


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:9000] + bytes(4096) + data[13096:]])
def test_a_damaged_conversion_is_repeated(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("FOLDCUT_CACHE", str(tmp_path))
    checkpoint = Checkpoint(SMALL, compute_sha256(fetch_checkpoint(SMALL, None)[1]))
    data = convert_checkpoint(checkpoint, ALL_HEADS, None, int8=True).with_suffix(".data")
    original = data.read_bytes()
    data.write_bytes(damage(original))
    convert_checkpoint(checkpoint, ALL_HEADS, None, int8=True)
    assert data.read_bytes() == original


def test_offline_with_no_weights_says_what_to_do(tmp_path):
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "FOLDCUT_CACHE": str(tmp_path),
    }
    process = run_command("predict", FASTA, env=offline)
    assert (process.returncode, process.stdout) == (2, "")
    assert "--esm-dir" in process.stderr


class TestDownload:
    @pytest.fixture
    def downloads(self, tmp_path, monkeypatch):
        """The cache directory of each call to the hub client, which has an empty cache and downloads nothing."""
        cache_directories = []

        def record_download(repository, name, revision, cache_dir):
            cache_directories.append(cache_dir)
            return name

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", record_download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "home"))
        monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
        monkeypatch.setenv("FOLDCUT_CACHE", str(tmp_path / "cache"))
        return cache_directories

    def test_it_follows_foldcut_cache_if_that_is_set(self, downloads, tmp_path, monkeypatch):
        fetch_checkpoint(SMALL, None)
        assert not (tmp_path / "home").exists()
        monkeypatch.delenv("FOLDCUT_CACHE")
        fetch_checkpoint(SMALL, None)
        assert downloads == [tmp_path / "cache" / "hub"] * 2 + [tmp_path / "home"] * 2

    def test_a_copy_in_the_hubs_own_cache_is_used(self, downloads, tmp_path):
        repository = tmp_path / "home" / f"models--{SMALL.replace('/', '--')}"
        expected = tuple(repository / "snapshots" / "abc" / name for name in ("config.json", "model.safetensors"))
        for path in (*expected, repository / "refs" / "main"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("abc")
        assert fetch_checkpoint(SMALL, None) == expected
        assert not downloads

    def test_an_unwritable_directory_is_reported_as_such(self, downloads, tmp_path, monkeypatch):
        monkeypatch.delenv("FOLDCUT_CACHE")
        (tmp_path / "home").touch()  # a file, since root can write to any directory
        with pytest.raises(SetupError, match=r"cannot be written to .*home.*set FOLDCUT_CACHE"):
            fetch_checkpoint(SMALL, None)
