"""The parts of a round that differ where a row has any number of classes."""
