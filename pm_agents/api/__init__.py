"""The Python function behind each command: paths and options in, files written, a typed result out."""
