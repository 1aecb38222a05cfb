"""OCEL 2.0 in its three encodings: JSON, XML and SQLite."""
