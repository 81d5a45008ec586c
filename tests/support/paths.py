"""Paths of the repository's fixtures and programs."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
GENERATED_DATA = DATA / "generated"
EXAMPLE = ROOT / "examples" / "3hsy.pdb.gz"
FASTA = ROOT / "examples" / "proteins.fasta"
BIN = Path(sys.executable).parent
