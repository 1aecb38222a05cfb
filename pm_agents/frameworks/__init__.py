"""A config for other frameworks and hosted products."""
