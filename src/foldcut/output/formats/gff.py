"""Domains and regions as GFF3 features of each chain's sequence, in 1-based positions."""

import re
from collections.abc import Iterator

from foldcut.core.chopping import to_inclusive
from foldcut.core.domains import DOMAIN_COLUMNS
from foldcut.core.envelope import Envelope
from foldcut.core.records import Record, build_domain_records, build_region_record
from foldcut.core.result import Result

from . import Formatter

_REGION_TYPES = {"disordered": "intrinsically_unstructured_polypeptide_region", "helix": "alpha_helix"}  # SO terms
# GFF3 reserves these, and forbids encoding any other character. Surrogates stand for undecodable bytes of a path.
_RESERVED_IN_VALUE = re.compile(r"[%;=&,\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_RESERVED_IN_SEQID = re.compile(r"[^a-zA-Z0-9.:^*$@!+_?|\xa0-\ud7ff\ue000-\U0010ffff-]|\s")


def _format_envelope(envelope: Envelope) -> str:
    return "".join(line for result in envelope.results for line in _iter_chain_lines(result))


def _iter_chain_lines(result: Result) -> Iterator[str]:
    if result.chain is None or result.segmentation is None:
        return
    name = _percent_encode(result.unique_id, _RESERVED_IN_SEQID)
    yield f"##sequence-region {name} 1 {len(result.chain)}\n"
    features: list[tuple[int, int, str, str, Record]] = []
    for record in build_domain_records(result):
        attributes = {"ID": record["domain_id"], "Name": record["superfamily"]}
        attributes |= {name: record[name] for name in ("accession", "chopping", *DOMAIN_COLUMNS)}
        # A discontinuous domain is one feature on several lines, which share its ID.
        score = f"{record['confidence']:.3f}"
        features += [(first, last, "polypeptide_domain", score, attributes) for first, last in record["segments"]]
    for region in result.segmentation.regions or ():
        record = build_region_record(result.chain, region)
        kind = _REGION_TYPES.get(region.kind or "", "polypeptide_region")
        features.append(
            (*to_inclusive(region.segment), kind, ".", {"kind": region.kind, "chopping": record["chopping"]})
        )
    for first, last, kind, score, attributes in sorted(features, key=lambda feature: feature[0]):
        pairs = (
            f"{key}={_percent_encode(str(value), _RESERVED_IN_VALUE)}"
            for key, value in attributes.items()
            if value is not None
        )
        yield f"{name}\tfoldcut\t{kind}\t{first}\t{last}\t{score}\t.\t.\t{';'.join(pairs)}\n"
    if features:
        yield "###\n"


def _format_sequences(envelope: Envelope) -> str:
    """Return FASTA of the sequences that the positions refer to. A structure's is its observed residues."""
    return "".join(
        f">{_percent_encode(result.unique_id, _RESERVED_IN_SEQID)}\n{result.chain.sequence}\n"
        for result in envelope.results
        if result.chain and result.segmentation
    )


def _percent_encode(text: str, reserved: re.Pattern[str]) -> str:
    return reserved.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode(errors="replace")), text)


GFF3 = Formatter("##gff-version 3\n", _format_envelope, "##FASTA\n", _format_sequences)
