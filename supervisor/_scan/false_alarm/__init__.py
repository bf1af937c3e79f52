"""The smallest setting that would have let a stop pass, and what it would change in the stored runs.

`cases.py` makes a stored run's stops into recordings, and replays them. `settings.py` knows which settings
bear on a stop, and `search.py` finds the least of them under which the replay passes. `effect.py` replays
the other stopped runs under each such proposal, and `answer.py` picks one and puts it in words. A server asks
for all this through `process.py`.
"""
