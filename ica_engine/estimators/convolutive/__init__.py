"""`ConvolutiveICA`: independent vector analysis in the STFT domain, with its solver on the host."""
