"""From what is said of a patient to the findings that a model knows."""
