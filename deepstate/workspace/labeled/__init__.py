"""The labeled data as people have curated it: read, added to, exported and recovered."""
