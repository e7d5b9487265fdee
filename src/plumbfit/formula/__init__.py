"""The language of formulas: its grammar, the coding of terms, and the transforms."""
