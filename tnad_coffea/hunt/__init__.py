"""The bump hunt: from a run's histograms to significances and limits. docs/hunt.md gives the method."""
