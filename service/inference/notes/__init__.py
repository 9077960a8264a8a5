"""From a clinician's note to the findings that it mentions."""
