"""The run folder: what a conversation consists of, how it is stored, and how it reads as an event table."""
