"""Vecchia's approximation in blocks, with an exact part of low rank."""
