"""Arrow columns as arrays, and back."""
