"""The JSON log formats. To add one, write a module with a `Reader` in this folder, and list it here."""

from supervisor._scan.formats import messages, mini_swe_agent, openhands, swe_agent

READERS = (
    openhands.EVENTS,
    messages.SINGLE,
    mini_swe_agent.TRAJECTORY,
    messages.CONVERSATION,
    swe_agent.HISTORY,
    swe_agent.STEPS,
)
"""The first whose `sniff` accepts a record reads it."""
