"""What solvers minimise."""
