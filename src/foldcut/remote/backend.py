"""The gRPC backend: services presented as methods and as a feature supplier."""

from collections.abc import Callable, Sequence
from typing import Any

from foldcut.core.chain import Chain
from foldcut.core.features import Features
from foldcut.core.options import PredictionOptions
from foldcut.errors import FoldcutError, InputError, SearchError, WorkerError
from foldcut.methods.registry import METHODS, MethodSpec, Prediction

from .connection import CallOptions, Connection
from .messages import decode_features, decode_segmentation, encode_coordinates, encode_features, encode_options
from .protocol import FEATURES_SERVICE, SERVICE_BY_INPUT_KIND, SERVICES

_INPUT_NAME = "chain"  # the client names the input in its own messages, so the server need not learn its id
_PER_CHAIN_ERRORS = (InputError, SearchError, WorkerError)


class RemoteBackend:
    """The servers behind `connection`. All calls share the deadline in `call_options`."""

    classifies_domains = True

    def __init__(self, connection: Connection, call_options: CallOptions | None = None) -> None:
        self._connection, self._call_options = connection, call_options or CallOptions()

    def get_method(self, name: str) -> RemoteMethod:
        """Return the method called `name`."""
        return RemoteMethod(METHODS[name], self)

    def get_feature_supplier(self) -> RemoteBackend:
        """Return this backend, which implements `complete_features`."""
        return self

    def get_method_label(self, name: str) -> str:
        """Return the name and model version of the method `name`, as a server reports them."""
        info = self._connection.get_info(SERVICE_BY_INPUT_KIND[METHODS[name].input_kind], self._call_options)
        return str(next(method.label for method in info.methods if method.name == name))

    def complete_features(self, chains: Sequence[Chain]) -> list[Features | FoldcutError]:
        """Return the complete features of each of `chains` from the features service, or its error."""
        requests = [{"sequence": chain.sequence, "features": encode_features(chain.features)} for chain in chains]
        return self.send_requests(FEATURES_SERVICE, requests, lambda response: decode_features(response.features))

    def send_requests[Output](
        self, service: str, request_fields: Sequence[dict[str, Any]], decode: Callable[[Any], Output]
    ) -> list[Output | FoldcutError]:
        """Send `service` a request for each of `request_fields`, and return each `decode`d response or its error.

        An error that is not specific to one chain is raised.
        """
        requests = [SERVICES[service].unary.request(name=_INPUT_NAME, **fields) for fields in request_fields]
        if len(requests) > 1:
            responses = self._connection.call_stream(service, requests, self._call_options)
        else:
            try:
                responses = [self._connection.call_unary(service, requests[0], self._call_options)]
            except _PER_CHAIN_ERRORS as error:
                responses = [error]
        return [_to_chain_error(item) if isinstance(item, FoldcutError) else decode(item) for item in responses]


class RemoteMethod:
    """The method described by `spec`, run by the servers of `backend`."""

    def __init__(self, spec: MethodSpec, backend: RemoteBackend) -> None:
        self._spec, self._backend = spec, backend

    def predict(self, chains: Sequence[Chain], options: PredictionOptions) -> list[Prediction | FoldcutError]:
        """Return a prediction or an error for each of `chains`, as `options` request."""
        shared_fields = {"method": self._spec.name, **encode_options(options)}
        return self._backend.send_requests(
            SERVICE_BY_INPUT_KIND[self._spec.input_kind],
            [shared_fields | self._encode_chain(chain) for chain in chains],
            lambda response: Prediction(decode_segmentation(response.chains[0])),
        )

    def _encode_chain(self, chain: Chain) -> dict[str, Any]:
        if self._spec.input_kind == "structure":
            return {"coordinates": encode_coordinates(chain)}
        features = encode_features(chain.features) if self._spec.uses_features else None
        return {"sequence": chain.sequence, "features": features}


def _to_chain_error(error: FoldcutError) -> FoldcutError:
    if not isinstance(error, _PER_CHAIN_ERRORS):
        raise error
    return type(error)(str(error).removeprefix(f"{_INPUT_NAME}: "))
