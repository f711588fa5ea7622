"""Compare many `paper` models and simpler detectors on one training set and one test set."""
