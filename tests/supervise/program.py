"""`program.py CODE URL JOURNAL` runs that Python in a user's program, which has a `client` and `ask`."""

import sys

import openai

from supervisor.integrations import supervise

code, url, journal = sys.argv[1:]
client = supervise(openai.OpenAI(base_url=url, api_key="key"), journal=journal or None)


def ask(**options):
    return client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], **options)


exec(f"import os\n{code}")
