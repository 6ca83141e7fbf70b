"""Tables in each format, as cells."""
