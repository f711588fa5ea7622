"""Scores: from the latents of two jets, or from the event itself, to one number."""
