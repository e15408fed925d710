"""Averaging readings over longer periods, under rules of completeness."""
