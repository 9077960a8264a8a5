"""From what was said about a patient to a bag."""
