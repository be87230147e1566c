"""Loading a model onto its device, generating text with it, and measuring it on held-out text."""
