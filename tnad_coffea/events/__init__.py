"""The dijet selection, blinding and jet constituents: awkward and NumPy, no JAX."""
