"""Results as dictionaries of plain values. Every table, the gRPC API and the report take their fields from here."""

from typing import TYPE_CHECKING, Any

from .chain import Chain, compute_md5
from .chopping import Segment, format_positions, to_inclusive
from .domains import DOMAIN_COLUMNS, Alternative, Domain, Region

if TYPE_CHECKING:
    from .result import Result

Record = dict[str, Any]

CHAIN_FIELDS = (
    *("id", "chain", "length", "sequence_md5", "n_domains", "chopping"),
    *("positions", "confidence", "method", "source", "error"),
)
DOMAIN_FIELDS = (
    *("domain_id", "id", "chain", "source", "accession", "chopping", "positions"),
    *("length", "n_segments", "sequence_md5", "confidence", *DOMAIN_COLUMNS),
)


def build_chain_record(result: Result) -> Record:
    """Return the chain table's columns for `result`, with `feature_sources` and `domains_asked` if they are set."""
    chain, segmentation = result.chain, result.segmentation
    record: Record = {
        "id": result.id,
        "chain": result.chain_name,
        "length": chain and len(chain),
        "sequence_md5": chain and chain.sequence_md5,
        "n_domains": segmentation and result.n_domains,
        "chopping": segmentation and result.chopping,
        "positions": segmentation and result.positions,
        "confidence": segmentation and round(segmentation.confidence, 3),
        "method": segmentation and segmentation.method,
        "source": result.source.name,
        "error": result.error and str(result.error),
    }
    if segmentation and segmentation.feature_sources:
        record["feature_sources"] = dict(segmentation.feature_sources)
    if segmentation and segmentation.domains_asked:
        record["domains_asked"] = segmentation.domains_asked
    return record


def build_domain_records(result: Result) -> list[Record]:
    """Return the domain table's rows for `result`, each with `segments` and `author_segments` as integer pairs."""
    return [_build_domain_record(result, number, domain) for number, domain in result.numbered_domains]


def build_full_record(result: Result) -> Record:
    """Return the jsonl record for `result`."""
    record, chain, segmentation = build_chain_record(result), result.chain, result.segmentation
    if chain is None or segmentation is None:
        return record
    record["accession"] = chain.accession or None
    record["b_factors"] = get_b_factor_interpretation(chain)
    record["architecture"], record["library"] = result.architecture, segmentation.library
    record["group_source"], record["notes"] = segmentation.group_source, list(result.notes)
    record["domains"] = build_domain_records(result)
    if segmentation.regions is not None:
        record["regions"] = [build_region_record(chain, region) for region in segmentation.regions]
        record["alternatives"] = [
            build_alternative_record(chain, alternative) for alternative in segmentation.alternatives
        ]
    if segmentation.details:
        record["boundary_threshold"] = segmentation.details.threshold
        record["boundary"] = segmentation.details.boundary.astype(float).round(4).tolist()
    return record


def build_region_record(chain: Chain, region: Region) -> Record:
    """Return the `chopping`, `positions` and `kind` of a `region` of `chain`."""
    return _format_location(chain, (region.segment,)) | {"kind": region.kind}


def build_alternative_record(chain: Chain, alternative: Alternative) -> Record:
    """Return the `chopping`, `positions`, `n_domains` and `confidence` of an `alternative` for `chain`."""
    return _format_location(chain, *alternative.domains) | {
        "n_domains": len(alternative.domains),
        "confidence": round(alternative.confidence, 3),
    }


def get_b_factor_interpretation(chain: Chain) -> str | None:
    """Return `plddt` if the B-factors of `chain` were read as pLDDT, `ignored` if not, and None for a sequence."""
    if chain.coordinates is None:
        return None
    return "ignored" if chain.plddt is None else "plddt"


def _build_domain_record(result: Result, number: int, domain: Domain) -> Record:
    chain = result.chain
    assert chain is not None
    pieces = chain.split_at_numbering_breaks(domain.segments)
    return {
        "domain_id": result.domain_id(number),
        "id": result.id,
        "chain": result.chain_name,
        "source": result.source.name,
        "accession": chain.accession or None,
        **_format_location(chain, domain.segments),
        "segments": [list(to_inclusive(segment)) for segment in domain.segments],
        "author_segments": [[chain.residue_number(start), chain.residue_number(end - 1)] for start, end in pieces],
        "length": len(domain),
        "n_segments": len(domain.segments),
        "sequence_md5": compute_md5(domain.sequence_in(chain)),
        "confidence": round(domain.confidence, 3),
        **{name: getattr(domain, name) for name in DOMAIN_COLUMNS},
    }


def _format_location(chain: Chain, *domains: tuple[Segment, ...]) -> Record:
    return {"chopping": chain.format_chopping(*domains), "positions": format_positions(*domains)}
