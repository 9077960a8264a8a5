"""Measures of predictions, for the training report and for live monitoring alike."""
