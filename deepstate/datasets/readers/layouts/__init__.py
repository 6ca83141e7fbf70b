"""How the cells, arrays and files of each layout become rows."""
