"""The Python API's entry points."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from foldcut.annotate.clustering_options import NON_CLUSTER_OPTIONS
from foldcut.core.result import Result
from foldcut.io.discovery import Inputs
from foldcut.options import SEGMENTATION_GROUPS, RunOptions
from foldcut.run.invocation import Invocation
from foldcut.run.pipeline import run_pipeline
from foldcut.signatures import expand_options


@expand_options(RunOptions)
def predict(inputs: Inputs, options: RunOptions) -> list[Result]:
    """Segment every protein chain in `inputs` into domains, and return a Result for each chain, in order.

    An input is a path (a structure, a file of sequences, a directory or an archive), a sequence, FASTA text or a Chain.
    `inputs` is one input or an iterable of them. An invalid input gives a Result whose `error` is set. An invalid
    option, or a missing model, device or database, raises SetupError.

    >>> first, second = predict("examples/3hsy.pdb.gz", annotate=True)
    >>> second.chain_name, second.n_domains
    ('B', 2)
    >>> [domain.superfamily for domain in second.domains]
    ['3.40.50.2300', '3.40.50.2300']
    """
    return list(_iter_results(inputs, options))


@expand_options(RunOptions)
def predict_iter(inputs: Inputs, options: RunOptions) -> Iterator[Result]:
    """Yield the results of `predict(inputs)` lazily, so that memory does not grow with the number of inputs.

    >>> for result in predict_iter("examples/3hsy.pdb.gz", "hybrid"):
    ...     print(result.full_id, result.n_domains)
    3hsy_A 2
    3hsy_B 2
    """
    return _iter_results(inputs, options)


@expand_options(RunOptions, SEGMENTATION_GROUPS)
def compute_features(inputs: Inputs, options: RunOptions) -> list[Result]:
    """Return a Result for each chain in `inputs`, with DistDom's inputs as its `chain.features`.

    >>> features = compute_features("MQIFVKTLTGKTITLEVEPSDTIENV")[0].chain.features
    >>> features.profile.shape, features.distances.shape, features.sources["pssm"]
    ((26, 73), (26, 26), 'estimated')
    """
    return list(_iter_results(inputs, options, features_only=True))


@expand_options(RunOptions, NON_CLUSTER_OPTIONS)
def cluster(inputs: Inputs, options: RunOptions) -> list[dict[str, Any]]:
    """Group the domains of `inputs` into families, and return their `domain_rows`, each with two more keys.

    `cluster` is the family's number, from 1 for the largest, and `representative` is the `domain_id` of its most
    central member. An invalid input is logged as an error and has no rows. Over 200,000 domains raise SetupError.

    >>> rows = cluster("examples/3hsy.pdb.gz")
    >>> rows[0]["domain_id"], rows[2]["domain_id"], rows[0]["cluster"] == rows[2]["cluster"]
    ('3hsy_A_01', '3hsy_B_01', True)
    """
    from foldcut.annotate.clustering import cluster_results

    def log_failure(result: Result) -> Result:
        if result.error:
            logging.getLogger(__name__).error("%s", result.error)
        return result

    return cluster_results(map(log_failure, _iter_results(inputs, replace(options, annotate=True, alternatives=False))))


def _iter_results(inputs: Inputs, options: RunOptions, *, features_only: bool = False) -> Iterator[Result]:
    invocation = Invocation(inputs, options.build_job(features_only=features_only))
    return invocation.iter_results(
        run_pipeline(invocation.iter_sources(), invocation.job, options.jobs, options.scheduler)
    )
