"""The steps before and after a fit that cleaning a `Recording` needs."""
