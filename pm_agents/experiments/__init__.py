"""Benchmark runs, trials and the improvement loop."""
