"""The `tnad` command: argument handling only."""
