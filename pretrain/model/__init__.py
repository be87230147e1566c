"""Making a model ready to train: by LoRA, in full or from scratch. `preparing.py` is the entry."""
