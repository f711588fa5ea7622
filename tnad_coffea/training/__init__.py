"""The recipes, and the fits they are made of."""
