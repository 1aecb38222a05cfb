"""Traces and message lists that other agent frameworks record."""
