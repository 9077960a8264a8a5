"""A model version: what is stored of it, and how it scores."""
