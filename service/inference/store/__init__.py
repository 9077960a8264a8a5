"""The folder of model versions."""
