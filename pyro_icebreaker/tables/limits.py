"""Sizes beyond which input is refused at once, rather than after memory runs out."""

MAX_FILE_BYTES = 2**30  # also after unpacking
MAX_CELLS = 50_000_000  # rows x columns of a dense table, or lines of a ratings file
MAX_SPARSE_CELLS = 2_000_000_000  # users x items
MAX_COLUMNS = 100_000
MAX_LEVELS = 1_000
