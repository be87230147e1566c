"""The folders that the stages write and read."""
