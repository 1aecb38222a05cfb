"""The browser workbench: requests in, the results of the same functions as the command line out."""
