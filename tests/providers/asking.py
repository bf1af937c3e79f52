from supervisor.messages import Message
from supervisor.providers import Request


def request(*messages, tools=(), **options):
    history = tuple(Message("user", m) if isinstance(m, str) else m for m in messages or ["Hi"])
    return Request(history, tuple(tools), options)


async def ask(provider, *messages, **settings):
    """One reply's `Done`, after checking that it agrees with the deltas."""
    await provider.prepare()
    async with provider.stream(request(*messages, **settings)) as chunks:
        *deltas, done = [chunk async for chunk in chunks]
    assert done.message.text == "".join(delta.text for delta in deltas if delta.channel == "text")
    return done
