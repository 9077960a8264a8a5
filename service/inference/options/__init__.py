"""The typed options that a version stores. Each field is a flag and a key of the config file."""
