"""Source: the base class of inputs. The subclasses are in foldcut.io.sources."""

from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Source:
    """One input that has been discovered but not yet read. Sources are sent to the workers."""

    name: str
    """The path, `archive:member` or `file#record` that the `source` column shows."""
    id: str
    alias: str = field(default="", kw_only=True)
    """Replaces the id in `Result.unique_id`, if an earlier source of the run has the same id."""

    @property
    def label(self) -> str:
        """The name of this input in messages."""
        return self.name

    @property
    def is_structure(self) -> bool:
        """Whether the input's chains have coordinates."""
        return False

    @property
    def estimated_length(self) -> int:
        """The number of residues, or an estimate, for batching."""
        return 1

    @property
    def buffered_bytes(self) -> int:
        """The bytes of content that the source holds in memory."""
        return 0

    @property
    def may_crash_reader(self) -> bool:
        """Whether the input must be read in a worker process, which can be replaced after a crash."""
        return False

    def compute_digest(self) -> str:
        """Return a digest of the content, or an empty string if the content cannot be read."""
        return ""
