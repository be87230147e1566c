"""The helix probe: how a model represents numbers and adds them (arXiv:2502.00873)."""
