"""structnet, the default method for a structure: the pair network on C-alpha geometry."""

from collections.abc import Sequence

import numpy as np

from foldcut.core.arrays import Floats, Ints
from foldcut.core.chain import Chain
from foldcut.core.config import RuntimeConfig
from foldcut.core.domains import build_domains
from foldcut.inference.cards import load_card

from .heuristics.cleanup import (
    CleanupSettings,
    estimate_fold_contacts,
    keep_disulfide_bonds,
    restore_masked_loops,
)
from .heuristics.plddt_mask import PlddtMaskSettings, find_ordered_parts
from .pairnet.alternatives import Domains
from .pairnet.decoding import PairMaps
from .pairnet.model import PairModel, Window, WindowPlan
from .pairnet.network import RESIDUES_PER_COARSE_TOKEN, Inputs
from .pairnet.runner import PairRunner, WindowOutput

_ANCHOR_TOLERANCE = 0.5  # square angstroms; exact repeats tie, and rounding must not choose between them


def build_network_inputs(coordinates: Floats, padding: int = 0) -> Inputs:
    """Return the network's inputs for C-alpha `coordinates` (L x 3), after `padding` absent residues."""
    centred, present = np.zeros((padding + len(coordinates), 3), np.float32), np.ones(padding + len(coordinates), "f4")
    # The graph takes distances from dot products, which lose precision far from the origin.
    centred[padding:], present[:padding] = coordinates - coordinates.mean(0, dtype=np.float64), 0
    return {"coordinates": centred, "present": present}


def compute_anchor_padding(coordinates: Floats, separation: int) -> int:
    """Return the padding that makes a token start at a residue chosen by the fold, and not by the chain's start.

    The network pools residues into tokens, so a shift of their grid can flip a near-tie. The anchor is the residue
    whose `coordinates` are nearest those of the residue `separation` after it, so a tag or a missing terminal residue
    seldom moves it. With a `separation` of 0 there is no padding.
    """
    vectors = coordinates[separation:] - coordinates[: len(coordinates) - separation]
    squares = np.einsum("ij,ij->i", vectors, vectors)
    return -int((squares <= squares.min() + _ANCHOR_TOLERANCE).argmax()) % RESIDUES_PER_COARSE_TOKEN


class StructNet(PairModel):
    """The network sees no amino acids, so it suits a designed backbone with a dummy sequence too."""

    def __init__(self, runtime: RuntimeConfig) -> None:
        card = load_card("structnet", runtime.model_dir)
        super().__init__(card)
        self.plddt_mask = PlddtMaskSettings(**card.settings["plddt_mask"])
        self.cleanup = CleanupSettings(**card.settings["cleanup"])
        self.anchor_separation: int = card.settings["anchor_separation"]
        # Alternating between the network and the decoder would evict each from the CPU's cache.
        self._runner = PairRunner(card, runtime, windows_per_cpu_call=32)
        self.windows_per_call = self._runner.windows_per_call

    def find_included_parts(self, chain: Chain) -> list[Ints]:
        """Return the positions of `chain` that pass the pLDDT mask, in parts that do not touch."""
        return find_ordered_parts(chain, self.plddt_mask)

    def run_network(self, windows: Sequence[Window], *, keep_esm_states: bool) -> list[WindowOutput]:
        """Return the output for each of `windows`. There are no states for `keep_esm_states` to keep."""
        traces = [np.asarray(chain.coordinates)[positions] for chain, positions in windows]
        paddings = [compute_anchor_padding(trace, self.anchor_separation) for trace in traces]
        maps = self._runner.run(list(map(build_network_inputs, traces, paddings, strict=True)))
        return list(map(WindowOutput, map(PairMaps.remove_leading_padding, maps, paddings, strict=True)))

    def estimate_domain_probability(self, plan: WindowPlan, maps: list[PairMaps]) -> float:
        """Return the probability of a domain from `maps`, lowered if `plan.chain` has too few contacts for one."""
        if not maps:
            return 0.0
        probability = super().estimate_domain_probability(plan, maps)
        contacts = estimate_fold_contacts(np.sort(plan.included_positions), plan.chain, self.cleanup)
        sufficient_contacts = 2 * self.cleanup.min_fold_contacts
        return min(probability, contacts / sufficient_contacts) if contacts < sufficient_contacts else probability

    def finalize_domains(self, labels: Ints, expected_ious: Floats, plan: WindowPlan) -> Domains:
        """Clean up the `labels` of `plan.chain`, and return its domains with their `expected_ious` calibrated."""
        chain, coordinates, settings = plan.chain, np.asarray(plan.chain.coordinates), self.cleanup
        if len(plan.included_positions) < len(chain):
            restore_masked_loops(labels, np.bincount(plan.included_positions, minlength=len(chain)) > 0, settings)
        keep_disulfide_bonds(labels, chain.sequence, coordinates, settings, self.decoder.min_domain)
        domains = build_domains(labels, expected_ious)
        contacts = {domain: estimate_fold_contacts(domain.residues, chain, settings) for domain in domains}
        folded = {domain: count for domain, count in contacts.items() if count >= settings.min_fold_contacts}
        return self.calibration.calibrate(list(folded), list(folded.values()), chain.plddt)
