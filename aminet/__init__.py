"""The core that the service and training share. It is private, and knows no HTTP, SQL or torch."""
