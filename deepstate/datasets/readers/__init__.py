"""The user's files as rows."""
