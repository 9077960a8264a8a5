"""Each form of a hospital's records, read as a table's cells or as events."""
