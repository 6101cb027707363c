"""Bounds that turn an absurd file or request into an error before it exhausts memory."""

MAX_FRAMES = 10_000_000
"""The most frames in one request."""

MAX_WINDOWS = 1_000_000_000
"""The most rows that ``tv.windows`` makes."""

MAX_PIXELS = 16384 * 16384
"""The most pixels in one frame."""

MAX_SIDE = 65_536
"""The most pixels along one side of a frame. The kernel's filters take memory for each row and column."""

MAX_VIDEO_FRAMES = 10_000_000
"""The most frames in one video: 46 hours at 60 frames a second."""

MAX_VIDEO_PIXELS = 8192 * 8192
"""The most pixels in one stored picture: twice 8K."""

MAX_EXPANSION = 256
"""The most bytes of packets in a video for each byte of its file. Files under 1 MiB count as 1 MiB."""

MAX_OUTPUT_BYTES = 64 << 30
"""The most bytes of pixels that one batch, or one call, may return."""

SAMPLE_RATES = 1000, 768_000
"""The lowest and the highest, in Hz, of sound. For what files hold, csrc/sound/table.cpp mirrors this and the next."""

MAX_CHANNELS = 64
"""The most channels of sound."""

MAX_KEPT_SOUND_BYTES = 1 << 30
"""The most bytes of one sound track in a container that splits its packets, such as Ogg or MPEG-TS."""

MAX_PARQUET_PAGE_BYTES = 1 << 30
"""The most bytes in a compressed page of videos, which is decompressed whole. Other pages may have any size."""

MAX_PARQUET_ROWS = 200_000_000
"""The most rows in one Parquet file. A few bytes can claim any number."""

MAX_JSON_LINE = 64 << 20
"""The most characters in one line of JSON Lines."""

MAX_JSON_KEYS = 1024
"""The most different keys in the rows of a JSON Lines file, each of which becomes a column."""
