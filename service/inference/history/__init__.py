"""From dated events to findings."""
