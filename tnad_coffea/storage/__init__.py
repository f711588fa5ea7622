"""Writes and reads an output directory: results, the dijet table and friend trees."""
