"""The stated limits. Input past one of them is refused before any work is done."""

MAX_DIM = 65_536
# For files that do not say. With one column more, SciPy fails to take a row of the matrix.
DEFAULT_SPARSE_DIM = 2**31 - 1
MAX_SPARSE_DIM = 2**31
MAX_K = 10_000_000
MAX_PAIRS = 100_000_000
MAX_ID_BYTES = 4_096
SMALLEST_ID, LARGEST_INT64, LARGEST_ID = -(2**63), 2**63 - 1, 2**64 - 1
MAX_LABEL_BYTES = 4_096
MAX_TARGET_WIDTH = 65_536

EXACT_IN_FLOAT = 2**53  # a float64 holds every integer up to here

MAX_METADATA_BYTES = 16 * 2**20
MAX_METADATA_DEPTH = 32
MAX_FIELD_NAME_BYTES = 400

MAX_FILTER_DEPTH = 32
MAX_FILTER_CONDITIONS = 10_000
MAX_FILTER_VALUES = 1_000_000
