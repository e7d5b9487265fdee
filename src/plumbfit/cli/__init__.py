"""The command line. It reads options and prints results; the statistics live elsewhere."""
