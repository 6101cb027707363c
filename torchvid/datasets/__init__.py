"""Datasets as columns on Apache Arrow: choosing, joining, weighting and probing their rows.

pyarrow is imported inside the functions that use it. It takes 20 MB and starts a thread, which a program that only
decodes should not pay for.
"""

from torchvid.datasets.joining import concat
from torchvid.datasets.metadata import RowsMetadata
from torchvid.datasets.probing import metadata_of_rows, probe_rows
from torchvid.datasets.table import Rows, as_indexable, as_rows
from torchvid.datasets.windows import windows

__all__ = ["Rows", "RowsMetadata", "as_indexable", "as_rows", "concat", "metadata_of_rows", "probe_rows", "windows"]
