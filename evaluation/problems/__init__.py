"""Answering generated problems, and the reports on the answers."""
