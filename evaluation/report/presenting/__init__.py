"""A report's results as sentences, tables, plots and CSV files."""
