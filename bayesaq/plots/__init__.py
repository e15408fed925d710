"""Figures. Each function draws the arrays and tables that it is given."""
