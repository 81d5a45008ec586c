"""The last stage for one source: group, merge fragments, annotate, and build the outputs that the job requests."""

from dataclasses import replace

from foldcut.annotate.measures import add_mean_plddt
from foldcut.core.envelope import Envelope
from foldcut.core.options import PredictionOptions
from foldcut.core.result import DomainFilter, Result
from foldcut.io.sources import FragmentsSource
from foldcut.output.formats import FORMATS

from .job import JobConfig


def finalize_envelope(envelope: Envelope, job: JobConfig) -> Envelope:
    """Complete the segmented and classified `envelope` as `job` requests, and return it."""
    if job.options.needs_groups:  # before merging, since each fragment has its own coordinate frame and PAE
        envelope.results = [_group_domains(result, keep_pae=job.options.details) for result in envelope.results]
    if isinstance(envelope.source, FragmentsSource):
        from foldcut.fragments.merging import merge_fragments

        envelope.results = [merge_fragments(envelope.results)]
    envelope.results = [_annotate_result(result, job.options) for result in envelope.results]
    if job.domain_files:
        from foldcut.output.domain_files import add_domain_files

        add_domain_files(envelope, job.options)
    # The calling process needs the results only to log their messages, or to reuse them for a duplicate sequence.
    has_messages = any(result.error or result.notes for result in envelope.results)
    if job.table_format and envelope.source.is_structure and not has_messages:
        envelope.table_rows, envelope.results = FORMATS[job.table_format].render_rows(envelope), []
    return envelope


def _group_domains(result: Result, *, keep_pae: bool) -> Result:
    from foldcut.annotate.groups import add_groups

    chain = result.chain
    if chain is None or result.segmentation is None:
        return result
    segmentation = add_groups(result.segmentation, chain)
    if chain.pae is not None and not keep_pae:  # Release the L x L matrix, which a list of results would accumulate.
        chain = replace(chain, pae=None)
    return replace(result, chain=chain, segmentation=segmentation)


def _annotate_result(result: Result, options: PredictionOptions) -> Result:
    if result.chain is None or result.segmentation is None:
        return result
    segmentation, notes = result.segmentation, result.notes
    if result.chain.plddt is not None:
        segmentation = replace(segmentation, domains=add_mean_plddt(segmentation.domains, result.chain))
    if options.annotate:
        from foldcut.annotate.annotation import add_measures_and_regions

        segmentation = add_measures_and_regions(segmentation, result.chain)
    if options.domains:
        segmentation = replace(segmentation, domains_asked=options.domains)
        if (count := len(segmentation.domains)) != options.domains:
            notes += (f"{options.domains} domains were requested, and the nearest possible number is {count}",)
    if options.min_plddt and result.chain.plddt is None and segmentation.domains:
        notes += (f"min_plddt {options.min_plddt:g} was not applied, since the chain has no pLDDT",)
    domain_filter = DomainFilter(options.min_confidence, options.min_plddt)
    if segmentation is result.segmentation and not any(domain_filter):
        return result
    return replace(result, segmentation=segmentation, notes=notes, domain_filter=domain_filter)
