"""Networks and instances."""
