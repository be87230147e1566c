"""Generated arithmetic problems and their solutions."""
