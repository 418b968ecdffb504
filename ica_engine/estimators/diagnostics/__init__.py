"""Identifiability and stability of fitted components."""
