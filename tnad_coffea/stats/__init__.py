"""Statistics of a run: efficiencies, ROC curves, warnings and the summary."""
