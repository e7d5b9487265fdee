"""What moments give away of their rows."""
