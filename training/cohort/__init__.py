"""From a table or from events to labelled samples and their findings."""
