from dataclasses import replace

import numpy as np
import pytest

from foldcut.core.chopping import format_labels
from foldcut_training.dataset import Example, load_examples, save_examples

from support.inputs import build_polyubiquitin, format_pdb
from support.synthetic_chains import load_single_domains
from support.training import run_train


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """A directory with 45 structures of 1 to 3 domains, their labels.tsv, and the tables that `dataset` builds."""
    directory, rng, rows = tmp_path_factory.mktemp("dataset"), np.random.default_rng(0), ["id\tchopping\n"]
    (directory / "structures").mkdir()
    templates = [build_polyubiquitin(count) for count in (1, 2, 3)]
    for number, (chain, labels) in enumerate(templates * 15):
        sequence = "".join(rng.choice(list("AKLE")) if rng.random() < 0.1 else code for code in chain.sequence)
        variant = replace(chain, sequence=sequence, coordinates=rng.normal(chain.coordinates, 0.4))
        (directory / "structures" / f"c{number}.pdb").write_text(format_pdb(variant))
        rows.append(f"c{number}\t{format_labels(labels)}\n")
    (directory / "labels.tsv").write_text("".join(rows))
    run_train("dataset", directory / "structures", directory / "labels.tsv", "-o", directory, "--valid-share", 0.15)
    return directory


@pytest.fixture(scope="session")
def small_table(dataset):
    """Two chains of one domain, and two of two."""
    examples = load_examples(dataset / "train.tsv.gz")
    groups = ([example for example in examples if example.labels.max() == count] for count in (1, 2))
    save_examples([example for group in groups for example in group[:2]], dataset / "small.tsv.gz")
    return dataset / "small.tsv.gz"


@pytest.fixture(scope="session")
def table_options(small_table):
    return ["--train", small_table, "--valid", small_table]


@pytest.fixture(scope="session")
def domain_table(tmp_path_factory):
    """Four superfamilies, each of three noisy copies of one domain."""
    path, rng = tmp_path_factory.mktemp("domains") / "domains.tsv.gz", np.random.default_rng(0)
    examples = [
        Example(id, chain.sequence, np.ones(len(chain), int), id, f"1.{fold}.1.1", rng.normal(chain.coordinates, 0.3))
        for fold, chain in enumerate(load_single_domains()[:4])
        for id in (f"d{fold}{copy}" for copy in range(3))
    ]
    save_examples(examples, path)
    return path


@pytest.fixture(scope="session")
def esm_cache(small_table, domain_table, tmp_path_factory):
    """The smallest ESM-2's output: with attention maps for `small_table`, and without for `domain_table`."""
    directory = tmp_path_factory.mktemp("esm")
    readout = ["--structures", small_table, "--checkpoint", "facebook/esm2_t6_8M_UR50D", "--readout-chains", 1]
    run_train("esm", small_table, "-o", directory, *readout)
    run_train("esm", domain_table, "-o", directory, "--no-maps")
    return directory
