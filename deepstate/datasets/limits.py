"""The limits that no setting moves. docs/data.md lists them, with those that are settings."""

# Characters in a line or a cell, which is held whole before anything can judge it.
LINE = 16_000_000
JSON_LINE = 250_000_000
# Blank rows beyond the filled ones. Excel may save its whole grid of 1,048,576 rows.
BLANK_ROWS = 1_100_000
# A compressed file may grow this many times, or to this many bytes.
GROWTH = 500
HARMLESS_BYTES = 250_000_000
# A workbook's texts are held in memory, and its empty cells take as long to read as full ones.
WORKBOOK_BYTES = 2_000_000_000
EMPTY_WORKBOOK_BYTES = 100_000_000
CLASSES = 5_000
CLASS_NAME = 500
# What padding and overlapping windows may add to the labeled rows, which are held whole.
ADDED_BYTES = 1_000_000_000
