"""Monitor files as agencies publish them, read into one kind of table."""
