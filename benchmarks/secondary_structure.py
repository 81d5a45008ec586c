"""The helices and strands that foldcut assigns from C-alphas, against those that mkdssp assigns from all atoms."""

import itertools
import subprocess

import gemmi
import numpy as np
from measure import get_example_path, run_parts, sample_items, write_scratch_file

import foldcut
from foldcut.annotate.secondary_structure import assign_secondary_structure

MIN_ELEMENT_LENGTHS = {"H": 4, "E": 2}
THREE_STATES = {"H": "H", "I": "H", "E": "E"}


def run_dssp(path):
    """Return H, E or - by chain, residue number and insertion code. Empty if mkdssp cannot read the entry."""
    structure = gemmi.read_structure(str(path))
    del structure[1:]
    structure.shorten_chain_names()
    text = "HEADER    ENTRY\n" + structure.make_pdb_string(gemmi.PdbWriteOptions(minimal=True))
    command = ["mkdssp", "--output-format", "dssp", write_scratch_file("entry.pdb", text.encode())]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.partition("  #  RESIDUE")[2].splitlines()[1:]
    return {(line[11], int(line[5:10]), line[10]): THREE_STATES.get(line[16], "-") for line in lines if line[13] != "!"}


def iter_labelled_results(paths):
    """Yield the Result of one chain per entry, with each residue's DSSP state."""
    for path in paths:
        states_by_residue = run_dssp(path)
        for result in foldcut.predict(path, annotate=True, names=False, jobs=1):
            if result.domains:
                chain = result.chain
                residues = zip(chain.numbers.tolist(), chain.insertion_codes or " " * len(chain), strict=True)
                states = [states_by_residue.get((chain.name, *residue)) for residue in residues]
                if sum(map(bool, states)) > 0.95 * len(states):
                    yield result, np.array([state or "-" for state in states])
                    break


def count_elements(domain, states, kind):
    """Return the number of runs of `kind` in `states` whose midpoint is in `domain`."""
    runs = [list(run) for state, run in itertools.groupby(range(len(states)), states.__getitem__) if state == kind]
    return sum(run[len(run) // 2] in domain.residues for run in runs if len(run) >= MIN_ELEMENT_LENGTHS[kind])


def measure_agreement(arguments):
    """On every second experimental entry. The assignment's parameters were selected on the others."""
    paths = sample_items(arguments, sorted(get_example_path(arguments, "experimental").iterdir())[1::2])
    matches, counts, results = [], {"helices": [], "strands": []}, list(iter_labelled_results(paths))
    for result, states in results:
        assignment = assign_secondary_structure(result.chain.coordinates)
        matches += list(np.select([assignment.is_helix, assignment.is_strand], ["H", "E"], "-") == states)
        counts["helices"] += [(domain.helices, count_elements(domain, states, "H")) for domain in result.domains]
        counts["strands"] += [(domain.strands, count_elements(domain, states, "E")) for domain in result.domains]
    print(f"{len(results)} chains, {len(counts['helices'])} domains: three-state agreement {np.mean(matches):.3f}")
    for name, pairs in counts.items():
        actual, expected = np.transpose(pairs)
        print(
            f"  {name}: {actual.mean():.1f} per domain against DSSP's {expected.mean():.1f}, "
            f"r = {np.corrcoef(actual, expected)[0, 1]:.3f}, within one for {np.mean(abs(actual - expected) <= 1):.2f}"
        )


if __name__ == "__main__":
    run_parts(__doc__, [measure_agreement])
