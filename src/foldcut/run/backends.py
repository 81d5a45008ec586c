"""Backends: where a job's methods run, on this machine or on gRPC servers."""

import functools
from typing import Protocol

from foldcut.core.config import RuntimeConfig
from foldcut.inference.cards import load_card
from foldcut.methods.loading import load_feature_builder, load_method
from foldcut.methods.registry import FeatureSupplier, Method


class Backend(Protocol):
    """A source of methods. foldcut.remote.backend implements it for servers."""

    @property
    def classifies_domains(self) -> bool:
        """Whether its methods return domains that are already classified."""

    def get_method(self, name: str) -> Method:
        """Return the method called `name`."""

    def get_feature_supplier(self) -> FeatureSupplier:
        """Return the object that completes chains' features."""

    def get_method_label(self, name: str) -> str:
        """Return the `method` column's value for the method called `name`, without loading its model."""


class LocalBackend:
    """The models on this machine."""

    classifies_domains = False

    def __init__(self, runtime: RuntimeConfig) -> None:
        self._runtime = runtime

    def get_method(self, name: str) -> Method:
        """Return the method called `name`, which is loaded on first use."""
        return load_method(name, self._runtime)

    def get_feature_supplier(self) -> FeatureSupplier:
        """Return the FeatureBuilder, which is loaded on first use."""
        return load_feature_builder(self._runtime)

    def get_method_label(self, name: str) -> str:
        """Return the label in the model card of the method called `name`."""
        return load_card(name, self._runtime.model_dir).label


@functools.lru_cache(maxsize=16)
def get_backend(runtime: RuntimeConfig) -> Backend:
    """Return the backend for `runtime`, which is cached for the life of the process."""
    if not runtime.servers:
        return LocalBackend(runtime)
    from foldcut.remote.backend import RemoteBackend
    from foldcut.remote.connection import Connection

    return RemoteBackend(Connection(runtime.servers, runtime.tls, runtime.retry_for))
