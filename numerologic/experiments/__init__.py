"""The command line, and recipes that chain the stages."""
