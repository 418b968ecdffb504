"""Fitting one estimator to many recordings."""
