"""Looking at the data before a fit: variograms, trends and the network."""
