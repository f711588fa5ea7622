"""Filesets, paths, and one reader for each file format."""
