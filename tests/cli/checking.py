"""`supervisor check` in the test's own process."""

from supervisor._cli.check.plan import make_plan
from supervisor._cli.check.running import run_plan


async def check(folder, config, seconds=60):
    """Return each subject's status and text, as in "ok it answered". Lines of one subject are joined."""
    (path := folder / "agents.toml").write_text(config, encoding="utf-8")
    lines = {}

    def report(subject, result):
        lines[subject] = f"{lines.get(subject, '')}\n{result.status} {result.text}".lstrip()

    await run_plan(make_plan(str(path), seconds), report)
    return lines


def provider(url, name="small", kind="openai", model="small", more=""):
    return f'[providers.{name}]\nkind = "{kind}"\nbase_url = "{url}"\nmodel = "{model}"\n{more}\n'


def agent(more="", name="fixer"):
    return f'[agents.{name}]\nprovider = "small"\ntask = "Fix it"\n{more}\n'
