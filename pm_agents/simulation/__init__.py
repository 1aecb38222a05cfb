"""A seeded, simulated agent team with planted effects."""
