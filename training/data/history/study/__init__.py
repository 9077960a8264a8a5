"""Applies a study to events: its stays, its predictions, who is left out, and their outcomes."""
