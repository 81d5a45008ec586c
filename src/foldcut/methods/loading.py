"""Loads a method once in each process, and again if its model has been exported since."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from foldcut.core.config import RuntimeConfig
from foldcut.inference.cards import get_export_times
from foldcut.inference.device import resolve_device

from .registry import FEATURES_SPEC, METHODS, FeatureSupplier, Method, MethodSpec


def load_method(name: str, runtime: RuntimeConfig) -> Method:
    """Return the method called `name`, with the models and the device of `runtime`."""
    method: Method = _load_implementation(METHODS[name], runtime, get_export_times(runtime.model_dir))
    return method


def load_feature_builder(runtime: RuntimeConfig) -> FeatureSupplier:
    """Return the FeatureBuilder, with the models, the databases and the device of `runtime`."""
    builder: FeatureSupplier = _load_implementation(FEATURES_SPEC, runtime, get_export_times(runtime.model_dir))
    return builder


@functools.lru_cache(maxsize=16)
def _load_implementation(spec: MethodSpec, runtime: RuntimeConfig, _export_times: tuple[int, ...]) -> Any:
    device = runtime.device if spec.uses_gpu else "cpu"
    if device == "auto":  # `cuda` is not probed again: the parent process has done so
        device = resolve_device(device)
    factory: Callable[[RuntimeConfig], Any] = resolve_name(spec.implementation)
    return factory(replace(runtime, device=device, padded=runtime.padded or device == "cuda"))
