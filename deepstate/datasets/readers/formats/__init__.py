"""File formats: from bytes to records, arrays and pictures.

A format of tables is a module here, listed in `files.TABLE_FORMATS`. Its `records(file)` takes a
`TableFile`, and gives None for a file of another format. Where columns come with names, those are
record 0. A line that cannot be read goes to `file.set_aside`.
"""
