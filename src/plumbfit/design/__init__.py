"""From a table and a formula, or from arrays, to blocks of numbers."""
