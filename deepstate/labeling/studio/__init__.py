"""Label Studio: a project for each batch, and what its annotations mean."""
