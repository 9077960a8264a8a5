"""From FHIR resources to dated facts and events. Training shares this, and it knows no model."""
