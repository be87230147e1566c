"""Arithmetic problems and their solutions."""
