"""Where coffea meets the models: the scorer, the processor and the normalisation."""
