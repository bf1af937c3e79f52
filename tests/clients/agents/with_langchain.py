"""An ordinary LangChain agent. It prints what came of each line of $TASK."""

import json
import os

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model


def read(path: str) -> str:
    """Read a file."""
    return "Under the porch." if path == "diary.txt" else "Error: no such file."


name, _, responses = os.environ["MODEL"].partition("+")
model = init_chat_model(name, **({"use_responses_api": True} if responses else {}))
agent = create_agent(model, [read], system_prompt="Find what you are asked for.")


def ask(task):
    asked = {"messages": [{"role": "user", "content": task}]}
    if not os.environ["STREAM"]:
        return agent.invoke(asked)["messages"][-1].text
    states = [
        state for mode, state in agent.stream(asked, stream_mode=["messages", "values"]) if mode == "values"
    ]
    return states[-1]["messages"][-1].text


for task in os.environ["TASK"].splitlines():
    try:
        print(json.dumps([True, ask(task)]))
    except Exception as error:
        print(json.dumps([False, repr(error)]))
