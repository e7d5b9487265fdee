"""What a column holds: the evidence, the decision, and its values in one form."""
