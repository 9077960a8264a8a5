"""A cycle of `training.run`: from an export to logged predictions and outcomes."""
