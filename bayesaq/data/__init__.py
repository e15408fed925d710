"""Monitor tables: reading files, and taking checked values from their columns."""
