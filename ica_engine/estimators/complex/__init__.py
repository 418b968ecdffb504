"""Independent component analysis of complex signals."""
