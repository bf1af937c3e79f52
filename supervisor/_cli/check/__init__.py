"""`supervisor check`, which tries each part of a config.

The loader stops at a config's first fault, and this command reports them all. So `plan` gives the loader one
table at a time. Each table becomes a `Check`, which has either failed to load, or has a probe that tries the
real thing. `running` then runs all the probes at once, each within the time limit.
"""
