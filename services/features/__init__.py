"""The features service: DistDom's profile and distance map, supplied, searched for or estimated."""

from foldcut.core.result import Result
from foldcut.errors import InputError
from foldcut.methods.registry import FEATURES_SPEC
from foldcut.remote.messages import encode_features
from foldcut.remote.protocol import FEATURES_SERVICE
from foldcut.run.job import JobConfig
from foldcut.run.tasks import Task
from foldcut.v1 import features_pb2 as api

from ..common.sequences import SequenceService


class FeaturesService(SequenceService):
    """Completes a sequence's features without segmenting it."""

    name, method_specs = FEATURES_SERVICE, (FEATURES_SPEC,)
    library_id = ""

    def build_task(self, request: api.FeaturesServiceComputeRequest, name: str) -> Task:
        """Return the task that completes the features of `request`, with a source called `name`."""
        return Task(JobConfig(features_only=True, runtime=self.runtime), self.build_source(request, name))

    def build_warm_up_jobs(self) -> list[JobConfig]:
        """Return the single job that loads the feature models."""
        return [JobConfig(features_only=True, runtime=self.runtime)]

    def build_response(
        self, request: api.FeaturesServiceComputeRequest, results: list[Result]
    ) -> api.FeaturesServiceComputeResponse:
        """Return the response to `request` with the features in `results`. Raises InputError for several chains."""
        if len(results) > 1 or results[0].chain is None:
            raise InputError(f"{results[0].source.label}: a features request takes 1 chain, got {len(results)}")
        return api.FeaturesServiceComputeResponse(features=encode_features(results[0].chain.features))
