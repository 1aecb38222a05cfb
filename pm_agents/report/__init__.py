"""Results as terminal text, graphs, HTML and LaTeX."""
