"""The sizes past which input is refused. docs/guarantees.md lists them for users."""

LINE_BYTES = 16 << 20
LIST_ITEMS = 100_000
IMAGE_BYTES = 32 << 20
IMAGE_PIXELS = 50_000_000
REQUEST_BYTES = 64 << 20
REQUEST_ROWS = 1_000_000  # an empty row is three bytes, so bytes alone do not bound the work
NESTING = 32
