"""Removing rows and their content from a workspace, for good."""
