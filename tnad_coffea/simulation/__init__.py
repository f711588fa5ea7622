"""Simulate dijet events with Pythia 8 and Delphes."""
