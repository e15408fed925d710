"""The block engine: any terms at any places and times, at a cost that is linear in the rows."""
