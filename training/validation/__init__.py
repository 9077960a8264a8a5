"""Out-of-fold predictions, their baselines, and what is measured of them."""
