"""JobConfig: everything that a worker is told, apart from the source. The command line imports it at start-up."""

import os
from dataclasses import KW_ONLY, dataclass, field

from foldcut.core.config import RuntimeConfig, check_choice
from foldcut.core.options import PredictionOptions
from foldcut.errors import SetupError
from foldcut.methods.registry import FEATURES_SPEC, METHODS, MethodSpec, get_methods_for_input

_DEFAULT_METHODS = {True: get_methods_for_input("structure")[0], False: get_methods_for_input("sequence")[0]}


@dataclass(frozen=True)
class JobConfig:
    """The user's options, where the models come from, and which outputs the worker adds to each envelope."""

    options: PredictionOptions = field(default_factory=PredictionOptions)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    _: KW_ONLY
    features_only: bool = False
    """Complete each chain's features instead of segmenting it."""
    domain_files: bool = False
    """Build each domain's file."""
    table_format: str | None = None
    """Render structures' table rows in this format, which saves the calling process unpickling their chains."""
    digests: bool = False
    """Record each source's digest, by which a resumed run detects changes."""

    def __post_init__(self) -> None:
        method, profiles = self.options.method, self.options.profiles
        if method is not None:
            check_choice("method", method, tuple(METHODS))
        if (profiles or self.runtime.databases) and not self.uses_features:
            names = " or ".join(name for name, spec in METHODS.items() if spec.uses_features)
            raise SetupError(f"profiles and databases are used only by --method {names}; select it, or omit them")
        if profiles and not os.path.isdir(profiles):
            raise SetupError(f"--profiles {profiles} is not a directory")

    @property
    def uses_features(self) -> bool:
        """Whether any input's method uses DistDom's features."""
        return self.get_method_spec(is_structure=False).uses_features

    def get_method_spec(self, is_structure: bool) -> MethodSpec:
        """Return the method that runs on an input, which is a structure if `is_structure` and else a sequence."""
        if self.features_only:
            return FEATURES_SPEC
        return METHODS[self.options.method] if self.options.method else _DEFAULT_METHODS[is_structure]
