"""Coordinates, regions, grids and raster files."""
