"""Complex ICA, on the real representation of complex samples and matrices."""
