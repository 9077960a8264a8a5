"""A model at work on a ward: whom to see now, and the service's side of `training.run`."""
