"""Signal processing on every backend: transforms, spectra, convolution and filter banks."""
