"""The selector loop, the judge, the model client and the run journal."""
