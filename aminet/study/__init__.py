"""Who is predicted for and when, and what counts as the outcome."""
