"""Reading the texts in one file, with a reader for each kind of file."""
