"""The command line. Its modules import heavy things only when a command runs."""
