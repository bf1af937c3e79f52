"""Fits the weights of the step monitors' score, and measures them on runs that a fit left out."""
