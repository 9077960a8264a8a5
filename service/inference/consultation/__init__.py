"""What to ask next, and which findings a phrase may mean."""
