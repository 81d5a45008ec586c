"""The documented limits. Input over a limit is rejected quickly, with a message that states the limit."""

from foldcut.errors import InputError

MIB = 2**20

MAX_RESIDUES = 40_000
MIN_DOMAIN_LENGTH = 22  # a zinc finger
MAX_DENSE_RESIDUES = 3_000  # for features and distdom, whose distance map is L x L
MAX_FILE_BYTES = 2048 * MIB
MAX_MESSAGE_BYTES = 64 * MIB
MAX_UPLOAD_BYTES = 512 * MIB  # a message's file, once decompressed


def check_length(length: int, limit: int = MAX_RESIDUES, subject: str = "a chain") -> None:
    """Raise InputError if `length` residues are more than `limit`, which is the limit for `subject`."""
    if length > limit:
        raise InputError(f"the length of {length:,} residues is over the limit of {limit:,} for {subject}")


def build_size_limit_error(limit: int) -> InputError:
    """Return the error for a file that is larger than `limit` bytes after decompression."""
    size = f"{limit // (1024 * MIB)} GiB" if limit >= 1024 * MIB else f"{limit // MIB} MiB"
    return InputError(f"the size is over the limit of {size} for a decompressed file")
