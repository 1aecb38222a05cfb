"""Runs side by side: their scores paired by question, their spending and their routing."""
