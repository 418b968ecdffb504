"""`WitnessFilter`: a multichannel Wiener filter from witnesses to a target."""
