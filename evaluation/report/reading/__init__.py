"""Reading the scores to compare, from scores folders and from lm-eval's own files."""
