"""Conversion between foldcut's types and protobuf messages."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment, group_segments_by_label, parse_chopping, to_half_open, to_inclusive
from foldcut.core.details import Details
from foldcut.core.domains import DOMAIN_COLUMNS, Alternative, Domain, Segmentation
from foldcut.core.features import FEATURE_PARTS, PROFILE_WIDTH, Features
from foldcut.core.options import PredictionOptions
from foldcut.core.records import (
    build_alternative_record,
    build_domain_records,
    build_region_record,
    get_b_factor_interpretation,
)
from foldcut.core.result import Result
from foldcut.core.text import to_printable
from foldcut.errors import InputError, SetupError
from foldcut.v1 import common_pb2
from foldcut.v1.structdomain_pb2 import Coordinates

from .protocol import encode_error

_MAX_SOURCE_NAME_LENGTH = 40
_RECORD_FIELDS = ("domain_id", "chopping", "positions", "length", "sequence_md5", *DOMAIN_COLUMNS)


def encode_options(options: PredictionOptions) -> dict[str, Any]:
    """Return the request fields for the `options` that a server needs. The client filters domains itself."""
    message = common_pb2.Options(
        annotate=options.needs_superfamilies or options.needs_alternatives,
        skip_names=not options.needs_superfamilies,
        embeddings=options.needs_superfamilies,
        domains=options.domains or 0,
    )
    return {"details": options.details, "options": message}


def decode_options(request: Any, method: str, **reading_options: Any) -> PredictionOptions:
    """Return the options in a predict `request`, with `method` and the `reading_options` of its type of input.

    Raises InputError for an invalid value, which is the client's error and not the server's.
    """
    message = request.options
    try:
        return PredictionOptions(
            method,
            details=request.details,
            annotate=message.annotate or message.embeddings,  # Embeddings are computed by the classifier.
            names=message.embeddings or not message.skip_names,
            domains=message.domains or None,
            min_confidence=message.min_confidence,
            min_plddt=message.min_plddt,
            **reading_options,
        )
    except SetupError as error:
        raise InputError(str(error)) from None


def encode_coordinates(chain: Chain) -> Coordinates:
    """Return the message for `chain`. It omits the names, numbers and PAE, which no method reads."""
    plddt = None if chain.plddt is None else chain.plddt.tolist()
    return Coordinates(sequence=chain.sequence, xyz=np.ravel(np.asarray(chain.coordinates)).tolist(), plddt=plddt)


def decode_chain(message: Coordinates, id: str) -> Chain:
    """Return the chain in `message`, with this `id`. Raises InputError if the fields' lengths are inconsistent."""
    if len(message.xyz) != 3 * len(message.sequence):
        length = len(message.sequence)
        raise InputError(f"xyz has {len(message.xyz)} values, expected {3 * length} for {length} residues")
    return Chain(
        id,
        message.sequence,
        message.chain,
        np.array(message.xyz, np.float32).reshape(-1, 3),
        np.array(message.numbers) if message.numbers else None,
        message.insertion_codes,
        np.array(message.plddt, np.float32) if message.plddt else None,
        pae=_decode_matrix(message.pae, max(len(message.sequence), 1), "pae must be L x L"),
    )


def encode_features(features: Features) -> common_pb2.Features:
    """Return the message for `features`, in which a missing array is empty."""
    profile, distances = (
        b"" if values is None else np.asarray(values, "<f4").tobytes()
        for values in (features.profile, features.distances)
    )
    return common_pb2.Features(profile=profile, distances=distances, sources=features.sources)


def decode_features(message: common_pb2.Features) -> Features:
    """Return the features in `message`. Raises InputError for an array of the wrong shape."""
    profile, distances = message.profile, message.distances
    return Features(
        _decode_matrix(profile, PROFILE_WIDTH, "the profile must be L x 73"),
        _decode_matrix(distances, max(math.isqrt(len(distances) // 4), 1), "the distances must be L x L"),
        {part: to_printable(source[:_MAX_SOURCE_NAME_LENGTH]) for part, source in message.sources.items()},
    )


def _decode_matrix(content: bytes, column_count: int, rule: str) -> Floats | None:
    if len(content) % (4 * column_count):
        raise InputError(f"{rule} float32 values, got {len(content)} bytes")
    return np.frombuffer(content, "<f4").reshape(-1, column_count) if content else None


def encode_result(result: Result, *, embeddings: bool = False) -> common_pb2.ChainResult:
    """Return the message for `result`, with unrounded confidences, and with the domains' vectors if `embeddings`."""
    message = common_pb2.ChainResult(
        chain=result.chain_name, error=encode_error(result.error) if result.error else None
    )
    if result.chain:
        message.length, message.sequence_md5 = len(result.chain), result.chain.sequence_md5
    if not (result.chain and (segmentation := result.segmentation)):
        return message
    message.chopping, message.positions = result.chopping, result.positions
    message.confidence, message.method = segmentation.confidence, segmentation.method
    message.domains_asked, message.architecture = segmentation.domains_asked or 0, result.architecture or ""
    message.library, message.group_source = segmentation.library or "", segmentation.group_source or ""
    message.notes.extend(result.notes)
    message.accession, message.b_factors = result.chain.accession, get_b_factor_interpretation(result.chain) or ""
    if segmentation.feature_sources:
        message.feature_sources.update(segmentation.feature_sources)
    for domain, record in zip(result.domains, build_domain_records(result), strict=True):
        domain_message = message.domains.add(
            confidence=domain.confidence, **{name: record[name] for name in _RECORD_FIELDS}
        )
        for first, last in record["segments"]:
            domain_message.segments.add(first=first, last=last)
        for first, last in record["author_segments"]:
            domain_message.author_segments.add(first=first, last=last)
        if embeddings and domain.embedding is not None:
            domain_message.embedding.extend(domain.embedding.tolist())
    message.annotated = segmentation.regions is not None
    for region in segmentation.regions or ():
        message.regions.add(segment=_encode_segment(region.segment), **build_region_record(result.chain, region))
    for alternative in segmentation.alternatives:
        message.alternatives.add(
            **build_alternative_record(result.chain, alternative) | {"confidence": alternative.confidence}
        )
    if details := segmentation.details:
        message.details.threshold, message.details.pair_map_kind = details.threshold, details.pair_map_kind
        message.details.boundary.extend(details.boundary.tolist())
        message.details.pair_map.extend(details.pair_map.ravel().tolist())
        message.details.unseen.extend(map(_encode_segment, details.unseen))
    return message


def decode_segmentation(message: common_pb2.ChainResult) -> Segmentation:
    """Return the segmentation in `message`, without the regions and `group_source`, which the client computes."""
    details = None
    if message.HasField("details"):
        encoded = message.details
        pair_map = np.array(encoded.pair_map, np.float32).reshape(math.isqrt(len(encoded.pair_map)), -1)
        boundary = np.array(encoded.boundary, np.float32)
        details = Details(
            boundary, encoded.threshold, pair_map, encoded.pair_map_kind, _decode_segments(encoded.unseen)
        )
    alternatives = [(parse_chopping(item.positions, message.length), item.confidence) for item in message.alternatives]
    return Segmentation(
        tuple(map(_decode_domain, message.domains)),
        message.confidence,
        message.method,
        {part: message.feature_sources[part] for part in FEATURE_PARTS if part in message.feature_sources},
        details,
        alternatives=tuple(
            Alternative(tuple(map(tuple, group_segments_by_label(labels).values())), confidence)
            for labels, confidence in alternatives
        ),
        library=message.library or None,
    )


def _decode_domain(message: common_pb2.Domain) -> Domain:
    columns = {field.name: value for field, value in message.ListFields() if field.name in DOMAIN_COLUMNS}
    embedding = np.array(message.embedding, np.float32) if message.embedding else None
    return Domain(_decode_segments(message.segments), message.confidence, **columns, embedding=embedding)


def _encode_segment(segment: Segment) -> common_pb2.Segment:
    first, last = to_inclusive(segment)
    return common_pb2.Segment(first=first, last=last)


def _decode_segments(messages: Iterable[common_pb2.Segment]) -> tuple[Segment, ...]:
    return tuple(to_half_open(item.first, item.last) for item in messages)
