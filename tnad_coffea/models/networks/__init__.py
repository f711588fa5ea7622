"""The Matrix Product State and the networks that encoders and scores are built from."""
