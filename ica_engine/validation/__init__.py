"""Validation and conversion of user input, and the library's warnings."""
