"""Preferential sampling: whether sites were put where pollution is high, and what that does."""
