"""Expectation propagation (EP), for likelihoods that are not normal."""
