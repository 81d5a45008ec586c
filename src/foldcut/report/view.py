"""The view model of view.html: one method's result for one chain."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

from markupsafe import Markup

from foldcut.core.arrays import Floats
from foldcut.core.records import get_b_factor_interpretation
from foldcut.core.result import Result
from foldcut.core.text import to_file_stem
from foldcut.methods.registry import METHODS

from .columns import select_columns
from .curves import build_curves
from .diagram import Diagram, build_css_gradient
from .encoding import encode_map_png, encode_pae_png, pack_atoms
from .figure import render_figure
from .labels import format_ranges, format_residue
from .track_items import build_domain_items, build_region_items, collect_rigid_groups
from .viewers import build_viewer_commands


class AlternativeView(NamedTuple):
    """An alternative segmentation, formatted for display."""

    gradient: str
    domain_ranges: list[list[str]]
    confidence: float


def get_method_name(label: str) -> str:
    """Return the method `label` without its model version."""
    return label.partition("-")[0]


class ChainView:
    """The values that the templates show for a successful `result`.

    `backbone` (L x 4 x 3, in angstroms) has the atoms for a cartoon. Without it, a structure is drawn as a C-alpha
    trace. `cath_names` overrides names by CATH code.
    """

    def __init__(self, result: Result, backbone: Floats | None, cath_names: Mapping[str, str]) -> None:
        assert result.chain is not None and result.segmentation is not None
        self.chain = chain = result.chain
        self.segmentation = segmentation = result.segmentation
        method_name, details = get_method_name(segmentation.method), segmentation.details
        self.method = METHODS.get(method_name)  # a newer server may offer unknown methods
        self.b_factors = get_b_factor_interpretation(chain)
        self.domains = build_domain_items(chain, segmentation, cath_names)
        self.regions = build_region_items(chain, segmentation)
        self.classifications = list(dict.fromkeys(filter(None, (domain.classification for domain in self.domains))))
        self.groups = collect_rigid_groups(self.domains) if len(self.domains) > 1 else {}
        self.columns = select_columns(segmentation.domains)
        self.diagram = Diagram(chain, self.domains, self.regions)
        self.gradient = build_css_gradient((domain.segments for domain in self.domains), len(chain))
        self.figure = Markup(render_figure(result, cath_names))
        self.file_stem = to_file_stem(f"{result.unique_id}_{method_name}")
        self.curves = build_curves(chain, details)
        self.map = encode_map_png(details) if details and details.pair_map.any() else None
        self.pae_map = None if chain.pae is None else encode_pae_png(chain.pae)
        self.atoms = None
        self.commands = {}
        if chain.coordinates is not None:
            self.atoms = pack_atoms(chain.coordinates if backbone is None else backbone)
            self.commands = build_viewer_commands(result)

    @property
    def architecture(self) -> list[tuple[str, int]]:
        """The label and the length of each run of equally classified domains. It is empty if none is classified."""
        if not self.classifications:
            return []
        runs = groupby(domain.classification for domain in self.domains)
        return [(item.label if item else "unclassified", len(list(run))) for item, run in runs]

    @property
    def alternatives(self) -> list[AlternativeView]:
        """The alternative segmentations, by descending confidence."""
        return [
            AlternativeView(
                build_css_gradient(alternative.domains, len(self.chain)),
                [format_ranges(self.chain, segments) for segments in alternative.domains],
                alternative.confidence,
            )
            for alternative in self.segmentation.alternatives
        ]

    @property
    def script_data(self) -> dict[str, Any]:
        """The JSON from which highlighting.js builds tooltips and viewer.js colours the 3D view."""
        names = (format_residue(self.chain, position) for position in range(len(self.chain)))
        return {
            "sequence": self.chain.sequence,
            "residueNames": {position: name for position, name in enumerate(names) if name != str(position + 1)},
            "items": [
                {field: getattr(item, field) for field in ("key", "label", "number", "colour", "segments")}
                for item in (*self.domains, *self.regions)
            ],
            "curves": [
                {"name": curve.value_name, "digits": curve.digits, "values": curve.quantized_values}
                | {"hasMask": bool(curve.masked_segments)}
                for curve in self.curves
                if curve.value_name
            ],
            "maskedSegments": self.segmentation.details.unseen if self.segmentation.details else (),
        }
