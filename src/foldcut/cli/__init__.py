"""The `foldcut` command. Commands import what they need when they run, so that `--help` is instant."""

import click

from foldcut.version import VERSION

from .check import check
from .cluster import cluster
from .common import CommandGroup
from .download import download
from .evaluate import evaluate
from .features import features
from .predict import predict
from .report import report

main = CommandGroup(
    "foldcut", [predict, cluster, features, report, evaluate, download, check], help="Cut proteins into domains."
)
click.version_option(VERSION, prog_name="foldcut")(main)
