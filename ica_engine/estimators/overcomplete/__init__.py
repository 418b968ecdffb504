"""`OvercompleteICA`: mixing matrix estimation and sparse recovery."""
