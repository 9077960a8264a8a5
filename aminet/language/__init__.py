"""What clinical words mean, whichever model reads them."""
