"""Building and reading input files and chains."""

import gzip
import io
import tarfile
import zipfile
from dataclasses import replace

import gemmi
import numpy as np

import foldcut
from foldcut.core.options import PredictionOptions
from foldcut.io.discovery import discover_sources
from foldcut.run.job import JobConfig
from foldcut.run.preprocess import preprocess_source

from support.paths import DATA

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"


def read_gzip_text(path):
    return gzip.decompress(path.read_bytes()).decode()


def build_tar(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_files(directory, files):
    """Write `files`, which maps relative paths to text or bytes, under `directory`, and return `directory`."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def read_inputs(inputs, **options):
    """Return the preprocessed Results of `inputs`, with chains or errors and no segmentation."""
    job = JobConfig(PredictionOptions(**options))
    sources = discover_sources(inputs, with_pae=job.options.needs_groups)
    return [result for source in sources for result in preprocess_source(source, job).results]


def read_chain(path, index=0):
    return read_inputs(path)[index].chain


def format_pdb(chain, b_factors=None):
    lines = []
    for index, (letter, (x, y, z)) in enumerate(zip(chain.sequence, chain.coordinates, strict=True)):
        number = index + 1 if chain.numbers is None else chain.numbers[index]
        residue_id = f"{chain.name or ' '}{number:4}{chain.insertion_codes[index : index + 1] or ' '}"
        b_factor = 0 if b_factors is None else b_factors[index]
        residue = gemmi.expand_one_letter(letter, gemmi.ResidueKind.AA)
        lines.append(
            f"ATOM  {index + 1:5}  CA  {residue} {residue_id}   {x:8.3f}{y:8.3f}{z:8.3f}  1.00{b_factor:6.2f}{'C':>12}"
        )
    return "\n".join([*lines, "END\n"])


def build_polyubiquitin(count, linker=0):
    """Copies of ubiquitin in a row. Returns the chain, with a low pLDDT on its linkers, and its true labels."""
    unit = read_chain(DATA / "1ubi_ca.pdb.gz").coordinates[:73].astype(float)
    step = unit[-1] - unit[0]
    step *= 3.6 / np.linalg.norm(step)
    coordinates, labels, start = [], [], np.zeros(3)
    for number in range(1, count + 1):
        coordinates += list(unit - unit[0] + start)
        coordinates += [coordinates[-1] + step * (index + 1) for index in range(linker)]
        labels += [number] * len(unit) + [0] * linker
        start = coordinates[-1] + step
    labels = np.array(labels)
    sequence = (UBIQUITIN[:73] + "G" * linker) * count
    return foldcut.Chain("beads", sequence, "A", coordinates, plddt=np.where(labels > 0, 92.0, 30.0)), labels


def transform_chain(chain, rotation, shift):
    return replace(chain, coordinates=chain.coordinates.astype(float) @ rotation + shift)
