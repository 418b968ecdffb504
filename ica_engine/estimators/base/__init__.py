"""Base classes, and the preprocessing and serialization that all estimators share."""
