"""The admission control, batcher and worker processes of one service, whether gRPC or web."""

from foldcut.run.pool import ProcessPool

from . import telemetry
from .admission import Admission
from .batcher import Batcher
from .config import ServerConfig

_GPU_BATCH_RESIDUES = 16_384


class Scheduler:
    """Admits up to `capacity` requests for `service_name`, and runs their tasks on workers that `config` sizes.

    `cpu_batch_residues` is the default batch budget on a CPU, and tasks over `large_residues` are queued separately.
    """

    def __init__(
        self, service_name: str, config: ServerConfig, capacity: int, cpu_batch_residues: int, large_residues: int
    ) -> None:
        on_gpu = config.runtime.device == "cuda"
        self.batch_residues = config.batch_residues or (_GPU_BATCH_RESIDUES if on_gpu else cpu_batch_residues)
        # The extra worker keeps either of the batcher's queues from starving the other.
        self.pool = ProcessPool(config.jobs + 1, feed_gpu=on_gpu, max_cores_per_batch=config.jobs)
        self.batcher = Batcher(service_name, self.pool, self.batch_residues, large_residues)
        self.admission = Admission(capacity)
        telemetry.QUEUE_CAPACITY.labels(service_name).set(capacity)
        telemetry.QUEUE_DEPTH.labels(service_name).set_function(lambda: self.admission.in_flight)
        telemetry.BUFFERED_BYTES.labels(service_name, "requests").set_function(lambda: self.admission.in_flight_bytes)
