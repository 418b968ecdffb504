"""`MixtureICA`: several ICA models, and the probability of each for every sample."""
