"""The seqdomain service: domains from a sequence, by seqnet or distdom."""

from opentelemetry import propagate

from foldcut.core.chain import Chain
from foldcut.core.features import Features
from foldcut.errors import FoldcutError, InputError, SetupError
from foldcut.methods.registry import get_methods_for_input
from foldcut.remote.backend import RemoteBackend
from foldcut.remote.connection import CallOptions, Connection
from foldcut.remote.protocol import SERVICE_BY_INPUT_KIND
from foldcut.run.tasks import Task
from foldcut.v1 import seqdomain_pb2 as api

from ..common.config import ServerConfig
from ..common.sequences import SequenceService, complete_task_features
from ..common.service import GetTimeRemaining

_RETRY_SECONDS = 1.0  # Enough to reach another replica. Longer retries are left to the client.


class SeqDomainService(SequenceService):
    """Offers every method whose input is a sequence."""

    name, method_specs = SERVICE_BY_INPUT_KIND["sequence"], get_methods_for_input("sequence")

    def __init__(self, config: ServerConfig) -> None:
        if config.features and config.runtime.databases:
            raise SetupError("with --features, the features service does the searches; configure the databases there")
        super().__init__(config)
        self._upstream = Connection([config.features], config.upstream_tls, _RETRY_SECONDS) if config.features else None

    def build_task(self, request: api.SeqDomainServicePredictRequest, name: str) -> Task:
        """Return the task for `request`, called `name`. The default method is the first that uses all its data."""
        has_features = bool(request.alignment) or request.features.ByteSize() > 0
        eligible_methods = [spec.name for spec in self.method_specs if spec.uses_features or not has_features]
        job = self.build_job(request, request.method or eligible_methods[0])
        if job.options.method not in eligible_methods:
            raise InputError(
                f"{job.options.method} uses no alignment or features; use {eligible_methods[0]}, or omit them"
            )
        return Task(job, self.build_source(request, name))

    async def prepare_task(self, task: Task, get_time_remaining: GetTimeRemaining) -> Task:
        """Return `task` with its features, from the --features service if set, within `get_time_remaining` seconds."""
        if not (self._upstream and task.job.uses_features):
            return await super().prepare_task(task, get_time_remaining)
        trace_headers: dict[str, str] = {}
        propagate.inject(trace_headers)
        call_options = CallOptions(get_time_remaining(), list(trace_headers.items()), cancellable=True)
        upstream = RemoteBackend(self._upstream, call_options)

        def fetch_features(chain: Chain) -> Features:
            (features,) = upstream.complete_features([chain])
            if isinstance(features, FoldcutError):
                raise features
            return features

        return await complete_task_features(task, fetch_features, call_options.cancel)

    def close(self) -> None:
        """Close the connection to the features service."""
        if self._upstream:
            self._upstream.close()
