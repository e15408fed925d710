"""Programs bound to data: sampling, fits, predictions, maps and storage."""
