"""`GeneticICA` and its genetic algorithm."""
