"""The types that a run returns."""
