"""The fast encoder and its back ends."""
