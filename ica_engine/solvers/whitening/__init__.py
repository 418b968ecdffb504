"""Whitening, PCA reduction and numerical rank."""
