"""Single cells of a Parquet file, read in place.

pyarrow reads no less than a row group's whole column, which for videos is a hundred megabytes or more. So this package
finds the page that holds a cell, and the cell's bytes within it. pyarrow reads everything else, and decompresses.
"""

from torchvid.sources.parquet.cells import ParquetCell, present_cells
from torchvid.sources.parquet.chunks import Chunk, chunks_of, read_footer
from torchvid.sources.parquet.encodings import FormatError

__all__ = ["Chunk", "FormatError", "ParquetCell", "chunks_of", "present_cells", "read_footer"]
