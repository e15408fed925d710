"""How much of some points, lines, polygons or cells lies in a disc around each place."""
