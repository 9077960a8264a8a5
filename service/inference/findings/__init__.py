"""What a model knows of a patient: its vocabulary, and bags of findings."""
