"""Triangular meshes and their finite elements. Lengths are in km."""
