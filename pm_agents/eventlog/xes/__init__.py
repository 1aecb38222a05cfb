"""XES (IEEE 1849), the format of ProM and Disco."""
