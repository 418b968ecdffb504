"""Matrix optimizers that several solvers share: L-BFGS and Jacobi rotations."""
