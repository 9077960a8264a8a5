"""The listener for a hospital's HL7 v2 feed."""
