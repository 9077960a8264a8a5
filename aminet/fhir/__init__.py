"""FHIR R4 resources, read as dated facts."""
