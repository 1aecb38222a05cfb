"""The one event table, with a reader or writer per format."""
