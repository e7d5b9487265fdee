"""From the user's data to blocks of numbers: sources to batches, and formulas to columns."""
