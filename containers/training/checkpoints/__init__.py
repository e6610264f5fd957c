"""Checkpoints: what goes into one, how it is stored, and how a run finds its way back."""
