"""Cross-validation, scores and the comparison of models."""
