"""Graph rewrites that keep the values."""
