"""Bodies that the supervisor holds whole. Large ones stay bytes, for a helper process to parse."""

# Up to this many bytes, a body is parsed on the event loop and is not counted against the bound.
LARGE = 128 * 1024
