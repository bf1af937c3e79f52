"""The five coding CLIs: our own copies, with a fresh HOME, a fake key and a scripted model on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.servers import Call, Raw, Reply, serve_in_thread

INSTALLED = Path(__file__).parents[2] / ".venv-clients/node_modules"
KEY = "sk-fake-0123456789abcdef"
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))


def claude(home, url):
    variables = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return ["claude", "--allowedTools=Bash,Read,Edit,Agent", "--permission-mode=default", "-p"], variables


def gemini(home, url):
    write(home / ".gemini/settings.json", GEMINI_SETTINGS | {"model": {"disableLoopDetection": True}})
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return ["gemini", "--model=gemini-2.5-flash", "--yolo", "-p"], variables


def qwen(home, url):
    write(home / ".qwen/settings.json", {"general": {"enableAutoUpdate": False}})
    variables = {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": KEY,
        "OPENAI_MODEL": "test-model",
        "QWEN_USAGE_STATISTICS_ENABLED": "false",
    }
    return ["qwen", "--auth-type=openai", "--yolo", "-p"], variables


def opencode(home, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"test-model": {}},
    }
    config = {"provider": {"scripted": provider}, "model": "scripted/test-model", "share": "disabled"}
    switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    variables = {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches}
    # It tries to install its plugins' types at each start, and must give that up at once.
    variables |= {"npm_config_offline": "true", "OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    return ["opencode", "run"], variables


def codex(home, url):
    config = f"""
        model = "test-model"
        model_provider = "scripted"
        web_search = "disabled"
        check_for_update_on_startup = false
        analytics.enabled = false
        otel.metrics_exporter = "none"
        features = {{ plugins = false, apps = false }}
        model_providers.scripted = {{ name = "scripted", base_url = "{url}/v1", env_key = "OPENAI_API_KEY" }}
    """
    write(home / ".codex/config.toml", config)
    flags = ["--skip-git-repo-check", "--dangerously-bypass-hook-trust", "--sandbox=danger-full-access"]
    return ["codex", "exec", *flags], {"OPENAI_API_KEY": KEY}


SET_UP = {"claude": claude, "gemini": gemini, "qwen": qwen, "opencode": opencode, "codex": codex}


def shell(name, command, description="Look for the dog"):
    """That CLI's call of a shell command."""
    if name == "codex":
        return Call("exec_command", {"cmd": command})
    tool = {"claude": "Bash", "opencode": "bash"}.get(name, "run_shell_command")
    return Call(tool, {"command": command, "description": description})


@dataclass
class Session:
    """`asked` has the requests that offered tools, and so leaves out those for a title or a summary."""

    home: Path
    work: Path
    command: list
    variables: dict
    asked: list

    def run(self, *arguments, command=None):
        return subprocess.run(
            [*(command or self.command), *arguments],
            cwd=self.work,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )


@contextmanager
def session(name, folder, model):
    """`model` is a function from a request to a `Reply`."""
    (home := folder / "home").mkdir()
    (work := folder / "work").mkdir()
    asked = []

    def answer(request):
        if not request.body.get("tools"):
            return Reply("Finding the dog")
        asked.append(request)
        return model(request)

    with serve_in_thread(answer) as server, serve_in_thread("") as proxy:
        server.checking = False
        server.otherwise = lambda request: _as_gemini(request, answer)
        command, own = SET_UP[name](home, server.url)
        variables = {
            "PATH": os.pathsep.join((str(INSTALLED / ".bin"), os.defpath)),
            "HOME": str(home),
            # Whatever is not for loopback goes to a server that only refuses it.
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy.url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        }
        yield Session(
            home, work, [str(INSTALLED / ".bin" / command[0]), *command[1:]], variables | own, asked
        )


def _as_gemini(request, answer):
    if "generatecontent" not in request.path.lower():
        return Raw(404, {"error": {"message": "No such route"}})
    reply = answer(request)
    parts = [{"text": reply.text}] if reply.text else []
    parts += [{"functionCall": {"name": call.name, "args": call.arguments}} for call in reply.calls]
    sent, written = reply.usage
    body = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": sent,
            "candidatesTokenCount": written,
            "totalTokenCount": sent + written,
        },
    }
    if "stream" not in request.path:
        return Raw(200, body)
    return Raw(200, f"data: {json.dumps(body)}\n\n", {"content-type": "text/event-stream"})
