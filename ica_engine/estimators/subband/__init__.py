"""`SubbandICA` and its band selection."""
