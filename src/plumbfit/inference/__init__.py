"""What may be said of a fit: statistics, covariances, tests and intervals."""
