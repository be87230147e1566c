"""A probe's results as sentences, tables and plots."""
