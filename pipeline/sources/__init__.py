"""Listing a source's files, reading their documents, and cutting those into chunks."""
