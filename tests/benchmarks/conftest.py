"""A tiny synthetic data directory in the layout that benchmarks/README.md describes."""

import gzip
from dataclasses import replace

import foldcomp
import numpy as np
import pytest

from foldcut.core.chopping import format_labels
from foldcut.features.columns import build_profile_features
from foldcut.io.tsv import format_tsv_line

from support.inputs import build_tar, format_pdb, read_gzip_text
from support.paths import DATA
from support.synthetic_chains import fuse_domains, load_single_domains

SUPERFAMILY = "3.10.20.90"
GZIPPED_TABLES = (
    *("ted/test", "ted/models_test", "structures/valid", "sequences/train", "sequences/valid"),
    *("alphafold/ecoli", "alphafold/ecoli_cath"),
)
PLAIN_TABLES = (
    *("structures/test_cath", "structures/test_benchmark2", "structures/test_benchmark3", "alphafold/test_dpam"),
    *("sequences/test_cath", "sequences/test_casp14", "sequences/test_casp7_13", "eukaryotes/test_human"),
)


def format_table(chains, labels):
    choppings = list(map(format_labels, labels))
    columns = {
        "id": [chain.id for chain in chains],
        "cluster": [chain.id for chain in chains],
        "sequence": [chain.sequence for chain in chains],
        "superfamily": [SUPERFAMILY] * len(chains),
        "superfamilies": [",".join([SUPERFAMILY] * values.max()) for values in labels],
        **dict.fromkeys(("chopping", "ted_chopping", "uniprot_chopping"), choppings),
    }
    return "".join(map(format_tsv_line, [list(columns), *zip(*columns.values(), strict=True)])).encode()


def build_example_files():
    """Return the members of files.tar.xz. Two small entries stand in for all the structures."""
    pdb, cif = (read_gzip_text(DATA / f"1A8O.{suffix}.gz").encode() for suffix in ("pdb", "cif"))
    atoms = [line for line in pdb.decode().splitlines(keepends=True) if line.startswith("ATOM")]
    entry = foldcomp.compress("entry", "".join(line for line in atoms if int(line[22:26]) < 185))  # up to a HETATM
    feat = build_profile_features("M", "hhm", hmm=np.full((1, 27), 0.5)).profile
    return {
        "experimental/1b0u.pdb": read_gzip_text(DATA / "1ejg.pdb.gz").encode(),
        **dict.fromkeys(("predicted/O05011.pdb", "predicted/P76347.pdb"), pdb),
        **dict.fromkeys(("experimental/1aki.cif", "predicted/AF-Q9Y576-F1-model_v4.cif"), cif),
        "predicted/AF-Q9Y576-F1-model_v4.pdb": foldcomp.decompress(entry)[1].encode(),
        "predicted/example_db": entry + b"\0",
        "predicted/example_db.dbtype": b"\x0c\0\0\0",
        "predicted/example_db.index": f"0\t0\t{len(entry) + 1}\n".encode(),
        "predicted/example_db.lookup": b"0\tentry\t0\n",
        "profiles/1gnyA.a3m": b">query\nM\n",
        "profiles/1gnyA.hhm": f"\nHMM \nM 1 {'1000 ' * 20}1\n{'1000 ' * 10}\n".encode(),
        "profiles/1gnyA.feat": " ".join(map(str, feat[0])).encode(),
    }


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    directory, domains = tmp_path_factory.mktemp("benchmark_data"), sorted(load_single_domains(), key=len)[:2]
    fused, fused_labels = fuse_domains(domains, np.random.default_rng(0))
    chains = [replace(fused, id="fused"), replace(domains[0], id="single", name="A", numbers=None)]
    singles = [replace(domain, id=f"domain{index}") for index, domain in enumerate(domains)]
    table = format_table(chains, [fused_labels, np.ones(len(chains[1]), int)])
    domain_table = format_table(singles, [np.ones(len(chain), int) for chain in singles])
    structures = build_tar({f"set/{chain.id}.pdb": format_pdb(chain).encode() for chain in chains})
    examples = build_example_files()
    fasta = "".join(f">{chain.id}\n{chain.sequence}\n" for chain in singles)
    files = {
        **{f"{name}.tsv.gz": gzip.compress(table) for name in GZIPPED_TABLES},
        **{f"{name}.tsv": table for name in (*PLAIN_TABLES, "peers/test_cath.peer")},
        **{f"domains/{name}.tsv.gz": gzip.compress(domain_table) for name in ("library", "valid", "test_names")},
        **{f"{name}.tar.xz": structures for name in ("structures/test_cath", "structures/test_benchmark")},
        "cath/s40.tsv.gz": gzip.compress(domain_table.replace(SUPERFAMILY.encode(), b"2.60.40.10")),
        "alphafold/test_dpam.tar.xz": structures,
        "proteins/human_proteome.fasta.gz": gzip.compress(fasta.encode()),
        "proteins/fragments/AF-P76347-F1-model_v4.pdb": examples["predicted/P76347.pdb"],
        "files.tar.xz": build_tar({f"files/{name}": content for name, content in examples.items()}),
    }
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    coordinates = np.concatenate([chain.coordinates for chain in chains])
    for name in ("ted/models_test", "alphafold/ecoli", "structures/valid"):
        np.save(directory / f"{name}_ca.npy", coordinates)
    for name in ("ted/models_test", "alphafold/ecoli"):
        np.save(directory / f"{name}_plddt.npy", np.linspace(85, 95, len(coordinates)))
    for name in ("domains/library", "domains/valid", "domains/test_names", "cath/s40"):
        np.save(directory / f"{name}_ca.npy", np.concatenate([chain.coordinates for chain in singles]))
    return directory
