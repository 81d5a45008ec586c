"""The structdomain service: domains from a structure, by structnet or hybrid."""

from foldcut.core.limits import MAX_UPLOAD_BYTES
from foldcut.core.source import Source
from foldcut.errors import InputError
from foldcut.io.sources import BytesSource, ChainSource, FragmentsSource
from foldcut.methods.registry import get_methods_for_input
from foldcut.remote.messages import decode_chain
from foldcut.remote.protocol import SERVICE_BY_INPUT_KIND
from foldcut.run.tasks import Task
from foldcut.v1 import structdomain_pb2 as api

from ..common.service import Service

_PLDDT_CHOICES = {api.PLDDT_YES: "yes", api.PLDDT_NO: "no"}
_MAX_CHAIN_NAMES, _MAX_FRAGMENTS = 10_000, 200


class StructDomainService(Service):
    """Offers every method whose input is a structure."""

    name, method_specs = SERVICE_BY_INPUT_KIND["structure"], get_methods_for_input("structure")
    cpu_batch_residues, large_residues = 4096, 3000

    def build_task(self, request: api.StructDomainServicePredictRequest, name: str) -> Task:
        """Return the task for the file, coordinates or fragments in `request`, with a source called `name`."""
        if len(request.chains) > _MAX_CHAIN_NAMES:
            raise InputError(f"chains has {len(request.chains):,} names, over the limit of {_MAX_CHAIN_NAMES:,}")
        job = self.build_job(
            request,
            request.method or self.method_specs[0].name,
            chains=request.chains,
            plddt=_PLDDT_CHOICES.get(request.plddt, "auto"),
            join_fragments=request.HasField("fragments"),
        )
        return Task(job, _build_source(request, name))


def _build_source(request: api.StructDomainServicePredictRequest, name: str) -> Source:
    def build_file_source(content: bytes, pae_file: BytesSource | None = None) -> BytesSource:
        return BytesSource(name, name, len(content), content, limit=MAX_UPLOAD_BYTES, pae_file=pae_file)

    if pae_content := request.pae_file:
        if not request.HasField("file"):
            raise InputError("pae_file needs file; with coordinates, use coordinates.pae")
        pae_file = BytesSource("pae_file", "", len(pae_content), pae_content, limit=MAX_UPLOAD_BYTES)
        return build_file_source(request.file, pae_file)
    if request.HasField("coordinates"):
        return ChainSource(name, name, decode_chain(request.coordinates, name))
    if request.HasField("file"):
        return build_file_source(request.file)
    if len(request.fragments.files) > _MAX_FRAGMENTS:
        raise InputError(f"fragments has {len(request.fragments.files)} files, over the limit of {_MAX_FRAGMENTS}")
    if request.fragments.files:
        return FragmentsSource(name, name, tuple(enumerate(map(build_file_source, request.fragments.files), 1)))
    raise InputError("the request has neither a file nor coordinates")
