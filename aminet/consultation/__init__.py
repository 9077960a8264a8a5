"""From a note or a phrase to the findings that it may mean."""
