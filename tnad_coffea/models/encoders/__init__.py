"""Encoders: from a jet to a few latents."""
