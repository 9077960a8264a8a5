"""CDS Hooks: services and cards, and gathering the record from prefetch or a FHIR server."""
