"""The public calls and `Workspace`, which the commands call too."""
