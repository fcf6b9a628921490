"""The stated limits. Input past one of them is refused before any work is done."""

MAX_DIM = 65_536
MAX_K = 10_000_000
MAX_ID_BYTES = 4_096
MAX_LABEL_BYTES = 4_096
MAX_TARGET_WIDTH = 65_536

EXACT_IN_FLOAT = 2**53  # a float64 holds every integer up to here

MAX_METADATA_BYTES = 16 * 2**20
MAX_METADATA_DEPTH = 32
MAX_FIELD_NAME_BYTES = 400

MAX_FILTER_DEPTH = 32
MAX_FILTER_CONDITIONS = 10_000
MAX_FILTER_VALUES = 1_000_000
