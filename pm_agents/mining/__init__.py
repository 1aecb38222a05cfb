"""Event log in, typed results out: network, conformance, pruning and comparison."""
