"""One stuck run, as each harness would record it."""

import json

TASK = "Résume le fichier 設定.txt"
THOUGHT = "Let me look again."
COMMAND = "cat 設定.txt"
ERROR = "cat: 設定.txt: No such file or directory"
TURNS = 5
ARGUMENTS = json.dumps({"command": COMMAND}, ensure_ascii=False)


def openai(content=lambda text: text):
    messages = [{"role": "user", "content": content(TASK)}]
    for turn in range(TURNS):
        call = {"id": f"c{turn}", "type": "function", "function": {"name": "bash", "arguments": ARGUMENTS}}
        messages.append({"role": "assistant", "content": content(THOUGHT), "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{turn}", "content": content(ERROR)})
    return messages


def anthropic():
    messages = [{"role": "user", "content": TASK}]
    for turn in range(TURNS):
        use = {"type": "tool_use", "id": f"t{turn}", "name": "bash", "input": {"command": COMMAND}}
        result = {
            "type": "tool_result",
            "tool_use_id": f"t{turn}",
            "content": [{"type": "text", "text": ERROR}],
        }
        messages.append({"role": "assistant", "content": [{"type": "text", "text": THOUGHT}, use]})
        messages.append({"role": "user", "content": [result]})
    return {"system": "Be brief.", "messages": messages}


def legacy_functions():
    reply = {
        "role": "assistant",
        "content": THOUGHT,
        "function_call": {"name": "bash", "arguments": ARGUMENTS},
    }
    return [{"role": "user", "content": TASK}, *[reply, {"role": "function", "content": ERROR}] * TURNS]


def responses():
    items = [{"role": "user", "content": TASK}]
    for turn in range(TURNS):
        items += [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": THOUGHT}]},
            {"type": "function_call", "call_id": f"c{turn}", "name": "bash", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": f"c{turn}", "output": ERROR},
        ]
    return items


def custom_tools():
    messages = openai()
    for message in messages[1::2]:
        message["tool_calls"] = [
            {"id": message["tool_calls"][0]["id"], "custom": {"name": "bash", "input": ARGUMENTS}}
        ]
    return messages


def swe_agent_calls():
    history = openai()
    for message in history[2::2]:
        message["tool_call_ids"] = [message.pop("tool_call_id")]
    return {"history": history}


def swe_agent_text():
    reply = {
        "role": "assistant",
        "content": f"{THOUGHT}\n```\n{COMMAND}\n```",
        "thought": THOUGHT,
        "action": COMMAND,
    }
    demonstration = {"role": "assistant", "content": "A worked example.", "is_demo": True}
    steps = [reply, {"role": "user", "content": ERROR}] * TURNS
    return {"history": [demonstration, {"role": "user", "content": TASK}, *steps]}


def mini_swe_agent():
    reply = {"role": "assistant", "content": f"{THOUGHT}\n\n```bash\n{COMMAND}\n```"}
    messages = [{"role": "user", "content": TASK}, *[reply, {"role": "user", "content": ERROR}] * TURNS]
    return {"trajectory_format": "mini-swe-agent-1", "messages": messages}


def openhands():
    def parts(text):
        return [{"type": "text", "text": text}]

    events = [
        {"kind": "MessageEvent", "source": "user", "llm_message": {"role": "user", "content": parts(TASK)}}
    ]
    for turn in range(TURNS):
        call = {"tool_name": "bash", "tool_call_id": f"c{turn}"}
        action = {
            "thought": parts(THOUGHT),
            "tool_call": {"arguments": ARGUMENTS},
            "llm_response_id": f"r{turn}",
        }
        events += [
            {"kind": "ActionEvent", "source": "agent", **call, **action},
            {"kind": "ConversationStateUpdateEvent", "source": "environment"},
            {
                "kind": "ObservationEvent",
                "source": "environment",
                **call,
                "observation": {"content": parts(ERROR)},
            },
        ]
    return events


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)
