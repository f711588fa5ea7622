"""Encoders, feature maps, the MPS, the calibration and the model file. Nothing here knows of coffea."""
