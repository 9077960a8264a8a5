"""Who is at risk now, and who must be told."""
