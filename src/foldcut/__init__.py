"""foldcut cuts proteins into domains and names them, from a structure or from a sequence alone.

`predict` is the entry point, and `Client` has the same calls on a server.

>>> import foldcut
>>> for result in foldcut.predict("examples/3hsy.pdb.gz"):
...     print(result.chain_name, result.n_domains)
A 2
B 2
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldcut.errors import FoldcutError, InputError, SetupError
from foldcut.version import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from foldcut.api import cluster, compute_features, predict, predict_iter
    from foldcut.client import AsyncClient, Client
    from foldcut.core.chain import Chain
    from foldcut.core.config import Tls
    from foldcut.core.domains import Alternative, Domain, Region, Segmentation
    from foldcut.core.features import Features
    from foldcut.core.result import Result

__all__ = [
    "Alternative",
    "AsyncClient",
    "Chain",
    "Client",
    "Domain",
    "Features",
    "FoldcutError",
    "InputError",
    "Region",
    "Result",
    "Segmentation",
    "SetupError",
    "Tls",
    "cluster",
    "compute_features",
    "errors",
    "predict",
    "predict_iter",
]

_MODULES_BY_IMPORT_COST = ("core.config", "core.chain", "core.domains", "core.result", "api", "client")


def __getattr__(name: str) -> Any:
    """Import `name` on first use, so that `foldcut --help` loads no NumPy and a prediction loads no gRPC."""
    if name in __all__:
        for module in _MODULES_BY_IMPORT_COST:
            if value := vars(import_module(f"{__name__}.{module}")).get(name):
                globals()[name] = value
                return value
    raise AttributeError(f"module 'foldcut' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
