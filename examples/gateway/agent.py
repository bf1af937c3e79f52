"""A plain agent on the OpenAI SDK, which imports nothing of the supervisor. The gateway's pages run it.

    OPENAI_BASE_URL=http://127.0.0.1:8787/v1 OPENAI_API_KEY=any python examples/gateway/agent.py [RUN_NAME]

It needs `pip install openai`. Its one tool always fails, and it gives up after eight turns.
"""

import sys

import openai

TOOLS = [{"type": "function", "function": {"name": "run_tests", "parameters": {"type": "object"}}}]
RESULT = "ModuleNotFoundError: No module named 'yaml'"


def work(client: openai.OpenAI) -> str:
    messages = [{"role": "user", "content": "Make the tests pass."}]
    for _ in range(8):
        reply = client.chat.completions.create(model="stuck", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            print(f"{call.function.name} -> {RESULT}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": RESULT})
    return "No answer after 8 turns."


headers = {"X-Supervisor-Run": sys.argv[1]} if len(sys.argv) > 1 else {}
with openai.OpenAI(default_headers=headers) as client:
    try:
        print(work(client))
    except openai.APIStatusError as error:
        sys.exit(f"{error.status_code} {error.code}: {error.body['message']}")
