"""A labelled set of loops and look-alikes, and a scorer for any detector. See README.md."""
