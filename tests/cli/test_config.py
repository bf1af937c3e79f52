import sys
from pathlib import Path

import pytest

from supervisor import ConfigError
from supervisor._config.loading import load_config, load_submission
from supervisor._config.reading import MAX_BYTES
from supervisor.providers import _local
from tests.cli.harness import CONFIG

GOOD = CONFIG.format(url="http://127.0.0.1:8080/v1")
BIG = '[providers.big]\nkind = "anthropic"\nmodel = "big"\nbase_url = "http://127.0.0.1:8081"\n'
TOOLS = GOOD + 'tools = ["mine:status"]\n'
TEAM = GOOD + 'agents = ["helper"]\n[agents.helper]\nprovider = "small"\n'
SERVED = GOOD + 'mcp = ["files"]\n[mcp.files]\ncommand = ["x"]\n'
CONFIGS = Path(__file__).parents[2] / "configs"
FILES = {
    "mine.py": "LIMIT = 3\ndef status(job: str): ...\ndef spread(*a): ...\nasync def main(ctx): ...\n",
    "shapes.py": "import msgspec\nclass Report(msgspec.Struct):\n    title: str\nMaybe = Report | None\n",
    "crew.py": "from supervisor import Agent\nhelper = Agent('helper', provider='small')\n",
    "comma.json": '{\n"type": "object",\n}',
    "twice.json": '{"type": "object", "type": "array"}',
    "list.json": "[]",
    "typo.json": '{"type": "objekt"}',
    "broken.py": "\nraise ValueError('two\\nlines')\n",
    "quits.py": "raise SystemExit(0)\n",
    "needy.py": "import not_installed_anywhere\n",
    "tomllib.py": "def status(): ...\n",
}


def small(line):
    return GOOD.replace('model = "small"', f'model = "small"\n{line}')


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("SMALL_KEY", raising=False)
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)

    def load(content):
        path = tmp_path / "agents.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    yield load
    for name in ("mine", "shapes", "crew", "calendar_tools"):
        sys.modules.pop(name, None)


@pytest.fixture
def local_extra(monkeypatch):
    """Says whether torch and transformers look installed. Loading a config imports neither."""
    return lambda found: monkeypatch.setattr(_local.provider, "is_installed", lambda _: found)


BAD = [
    ("", "agents", "add an [agents.NAME] table"),
    ("[provider.a]\n" + GOOD, "provider", "did you mean 'providers'?"),
    ("journal = 1\n" + GOOD, "journal", "use a string"),
    ('journal = ""\n' + GOOD, "journal", "name a file"),
    ('journal = "mysql://127.0.0.1/runs"\n' + GOOD, "journal", "use postgresql://"),
    ("shutdown_seconds = -1\n" + GOOD, "shutdown_seconds", "at least 0"),
    (GOOD + "[stop]", "stop", "empty"),
    (GOOD + "[stop]\ncost = 1", "stop", "add price = { input = 3, output = 15 } to [providers.small]"),
    (
        small('price = { input = 0, output = 0 }\nfallbacks = ["big"]') + "stop.all.soft.cost = 1\n" + BIG,
        "agents.fixer.stop",
        "to [providers.big]",
    ),
    (small("price = { input = -1, output = 1 }"), "providers.small.price.input", "from 0"),
    (small("spend_cap = 5"), "providers.small.spend_cap", "price"),
    (small("context_window = 0"), "providers.small.context_window", "number"),
    (GOOD + "stop = 5", "agents.fixer.stop", "use a table"),
    (GOOD + "stop.turn = 5", "agents.fixer.stop.turn", "did you mean 'turns'?"),
    (GOOD + "stop.turns = true", "agents.fixer.stop.turns", "use a number"),
    (GOOD + "stop.any.soft.seconds = 0", "agents.fixer.stop.any.soft.seconds", "above 0"),
    (GOOD + 'stop.soft.text = "x"', "agents.fixer.stop.soft.text", "unknown key"),
    (GOOD + 'stop.text = ""', "agents.fixer.stop.text", "empty"),
    (GOOD + 'stop.pattern = "("', "agents.fixer.stop.pattern", "not a valid regex"),
    (GOOD + 'stop.when = "mine:main"', "agents.fixer.stop.when", "plain function"),
    (GOOD + "stop.all = []", "agents.fixer.stop.all", "use a table"),
    (GOOD + 'stop.all = [{ turns = 3 }, { text = "x" }]', "agents.fixer.stop.all[0]", "in one table"),
    (GOOD + 'restart = "transent"', "agents.fixer.restart", "did you mean 'transient'?"),
    (GOOD + "max_restarts = -1", "agents.fixer.max_restarts", "from 0"),
    (GOOD + "restart_seconds = 0", "agents.fixer.restart_seconds", "above 0"),
    (GOOD + 'checklist = "pytest"', "agents.fixer.checklist", "an array"),
    (GOOD + 'checklist = ["pytest"]', "agents.fixer.checklist[0]", '{ command = "pytest -q" }'),
    (GOOD + "checklist = [{ shell = true }]", "agents.fixer.checklist[0]", "add one of: command"),
    (GOOD + 'checklist = [{ command = "a", git_clean = true }]', "agents.fixer.checklist[0]", "of its own"),
    (GOOD + 'checklist = [{ command = "a && b" }]', "agents.fixer.checklist[0].command", "shell = true"),
    (GOOD + "checklist = [{ git_clean = false }]", "agents.fixer.checklist[0].git_clean", "remove"),
    (GOOD + "checklist = [{ git_clean = true, shell = true }]", "agents.fixer.checklist[0].shell", "remove"),
    (GOOD + "checklist = [{ files_exist = [] }]", "agents.fixer.checklist[0].files_exist", "give a path"),
    (GOOD + 'checklist = [{ function = "mine:statu" }]', "agents.fixer.checklist[0].function", "'status'?"),
    (GOOD + 'workspace = "nowhere"', "agents.fixer.workspace", "there is no folder"),
    (GOOD + "workspace.commands = false", "agents.fixer.workspace.folder", "missing"),
    (GOOD + 'workspace = { folder = ".", command = false }', "agents.fixer.workspace.command", "'commands'?"),
    (GOOD + 'workspace = { folder = ".", commands = 1 }', "agents.fixer.workspace.commands", "true or false"),
    (GOOD + 'mcp = ["files"]', "agents.fixer.mcp", "add a [mcp.files] table"),
    (GOOD + '[mcp.files]\ncommand = "python x.py"', "mcp.files.command", '["python", "server.py"]'),
    (GOOD + '[mcp.files]\ncommands = ["x"]', "mcp.files.commands", "did you mean 'command'?"),
    (GOOD + '[mcp.files]\ncommand = ["x"]\ncwd = "nowhere"', "mcp.files.cwd", "there is no folder"),
    (SERVED + "[tools.read]\npoll = true", "tools.read", "put its settings in [mcp.files]"),
    (SERVED + 'approval = "read"', "mcp.files.approval", 'use true, ["a_tool"] or {'),
    (SERVED + "approval = [1]", "mcp.files.approval", "a list of the tools' names"),
    (SERVED + 'approval = { read = "mine:statu" }', "mcp.files.approval.read", "did you mean 'status'?"),
    (SERVED + "approval = { fs.read = true }", "mcp.files.approval.fs", 'in quotes, as "fs.read"'),
    (SERVED + 'only = ["a"]\napproval = ["b"]', "mcp.files.approval", "'b' is not in only"),
    (SERVED + "approval_seconds = 5", "mcp.files.approval_seconds", "set approval too"),
    (SERVED + 'prefix = "fs_"\n[tools.read]\napproval = true', "tools.read", "add the server's prefix"),
    (SERVED + '[tools.read]\napproval = "yes"', "tools.read.approval", "use true, false"),
    (
        SERVED + "[tools.read]\napproval = true\napproval_seconds = 0",
        "tools.read.approval_seconds",
        "above 0",
    ),
    (
        SERVED.replace('["files"]', '["files", "db"]')
        + '[mcp.db]\ncommand = ["y"]\n[tools.drop]\napproval = true',
        "tools.drop",
        'put approval = ["drop"] in [mcp.files] or [mcp.db] instead',
    ),
    (  # The other agent would make its calls before the server could show the name to be wrong.
        SERVED + '[agents.b]\nmain = "mine:main"\ntools = ["mine:status"]\n[tools.statu]\napproval = true',
        "tools.statu",
        """did you mean 'status'? Or, if it is an MCP server's tool, put approval = ["statu"] in""",
    ),
    (
        GOOD + 'workspace = { folder = ".", approval = ["run"] }',
        "agents.fixer.workspace.approval",
        "run_command",
    ),
    (
        GOOD + 'workspace = { folder = ".", approval.search = "mine:status" }',
        "agents.fixer.workspace.approval.search",
        "the function takes 'job'",
    ),
    (TOOLS + '[tools.status]\nidempotent = "yes"', "tools.status.idempotent", "true or false"),
    (
        TOOLS + '[tools.status]\napproval = "true"',
        "tools.status.approval",
        'true, false or "module:function"',
    ),
    (TOOLS + '[tools.status]\napproval = "mine:statu"', "tools.status.approval", "did you mean 'status'?"),
    (TOOLS + '[tools.status]\napproval = "mine:main"', "tools.status.approval", "parameters (job)"),
    (TOOLS + "[tools.status]\napproval_seconds = 5", "tools.status.approval_seconds", "set approval too"),
    (TOOLS + "[tools.status]\napprove = true", "tools.status.approve", "did you mean 'approval'?"),
    (TEAM.replace('["helper"]', '["helpr"]'), "agents.fixer.agents", "did you mean 'helper'?"),
    (TEAM.replace('["helper"]', '["helper", "helper"]'), "agents.fixer.agents", "listed twice"),
    (TEAM.replace("agents = ", "tools = "), "agents.fixer.tools", "move it to agents = ['helper']"),
    (TEAM.replace('["helper"]', "[]"), "agents.helper.task", "or list it in another agent's agents"),
    (TEAM + 'task = ""', "agents.helper.task", "empty"),
    (TEAM + 'restart = "permanent"', "agents.fixer.agents", "would never return"),
    (TEAM + 'agents = ["helper"]', "agents.helper.agents", "circular (helper -> helper)"),
    (
        TEAM + 'agents = ["c"]\n[agents.c]\nprovider = "small"\nagents = ["fixer"]',
        "agents.c.agents",
        "circular (fixer -> helper -> c -> fixer); remove 'fixer'",
    ),
    (TEAM + "[tools.helper]\ntimeout_seconds = 5", "tools.helper.timeout_seconds", "a stop condition"),
    (TOOLS + 'agents = ["status"]\n[agents.status]\nprovider = "small"', "agents.fixer.agents", "rename"),
    (
        small("price = { input = 0, output = 0 }")
        + 'stop.cost = 1\nagents = ["helper"]\n[agents.helper]\nprovider = "big"\n'
        + BIG,
        "agents.fixer.stop",
        "to [providers.big]",
    ),
    (GOOD + 'output_schema = "gone.json"', "agents.fixer.output_schema: gone.json", "no such file"),
    (GOOD + 'output_schema = "comma.json"', "agents.fixer.output_schema: comma.json", "trailing commas"),
    (
        GOOD + 'output_schema = "twice.json"',
        "agents.fixer.output_schema: twice.json",
        "'type' is given twice",
    ),
    (GOOD + 'output_schema = "list.json"', "agents.fixer.output_schema: list.json", "not a JSON object"),
    (GOOD + 'output_schema = "typo.json"', "agents.fixer.output_schema: typo.json", "`$.type`"),
    (GOOD + 'output_schema = "shapes:Report"', "agents.fixer.output_schema", "name a class in output_type"),
    (GOOD + 'output_schema = { name = "string" }', "agents.fixer.output_schema", '"properties"'),
    (GOOD + "output_schema = true", "agents.fixer.output_schema", "a string in quotes or a table"),
    (GOOD + 'output_type = "report.json"', "agents.fixer.output_type", "as output_schema"),
    (GOOD + 'output_type = "shapes:Reprot"', "agents.fixer.output_type", "did you mean 'Report'?"),
    (GOOD + 'output_type = "mine:status"', "agents.fixer.output_type", "is not a type"),
    (GOOD + 'output_type = "shapes:Report"\noutput_schema = {}', "agents.fixer.output_type", "keep one"),
    ('[agents]\ntask = "x"', "agents.task", "under a [agents.NAME] heading"),
    ('[[agents]]\ntask = "x"', "agents", "an array does not fit here; use a table"),
    ('[agents."a b"]\ntask = "x"', 'agents."a b".provider', "missing"),
    (small("stall_second = 1"), "providers.small.stall_second", "did you mean 'stall_seconds'?"),
    (small('stall_seconds = "1"'), "providers.small.stall_seconds", "number"),
    (small("options = 1"), "providers.small.options", "mapping"),
    (small('api_key = "sk-secret"'), "providers.small.api_key", "api_key_env"),
    (small('api_key_env = "SMALL_KEY"'), "providers.small.api_key_env", "SMALL_KEY"),
    (small('fallbacks = "big"') + BIG, "providers.small.fallbacks", "use an array"),
    (small('fallbacks = ["bigg"]') + BIG, "providers.small.fallbacks", "did you mean 'big'?"),
    (small('fallbacks = ["small"]'), "providers.small.fallbacks", "circular (small -> small)"),
    (
        small('fallbacks = ["big"]') + BIG + 'fallbacks = ["small"]',
        "providers.big.fallbacks",
        "remove 'small'",
    ),
    (GOOD.replace('kind = "openai"', ""), "providers.small.kind", "openai, responses, anthropic, ollama"),
    (GOOD.replace('"openai"', '"OpenAI"'), "providers.small.kind", "did you mean 'openai'?"),
    (GOOD.replace('model = "small"', ""), "providers.small.model", "missing"),
    (GOOD.replace('model = "small"', "model = 3"), "providers.small.model", "3"),
    (GOOD.replace("http://", ""), "providers.small.base_url", "http"),
    (GOOD + '[providers.l]\nkind = "local"\nmodel = "./gone"', "providers.l.model", "there is no folder"),
    (
        GOOD.replace('provider = "small"', 'provider = "smal"'),
        "agents.fixer.provider",
        "did you mean 'small'?",
    ),
    (GOOD.replace("Fix the failing test", " "), "agents.fixer.task", "missing or empty"),
    (GOOD + 'preset = "cod"', "agents.fixer.preset", "did you mean 'code'?"),
    (GOOD + "tools = [1]", "agents.fixer.tools", "each item a string"),
    (GOOD + 'tools = ["mine.status"]', "agents.fixer.tools", "is not module:function"),
    (GOOD + 'tools = ["mine.py:status"]', "agents.fixer.tools", "is not module:function"),
    (GOOD + 'tools = ["mien:status"]', "agents.fixer.tools", "did you mean 'mine'?"),
    (GOOD + 'tools = ["mine:statu"]', "agents.fixer.tools", "did you mean 'status'?"),
    (GOOD + 'tools = ["mine:LIMIT"]', "agents.fixer.tools", "name a function"),
    (GOOD + 'tools = ["mine:spread"]', "agents.fixer.tools", "cannot fill *a"),
    (GOOD + 'tools = ["mine:status", "mine:status"]', "agents.fixer.tools", "two are named"),
    (GOOD + 'tools = ["tomllib:status"]', "agents.fixer.tools", "rename it"),
    (GOOD + 'main = "broken:main"', "agents.fixer.main", "broken.py line 2 (ValueError: two lines)"),
    (GOOD + 'main = "quits:main"', "agents.fixer.main", "SystemExit"),
    (GOOD + 'detectors = ["needy:check"]', "agents.fixer.detectors", "install not_installed_anywhere"),
    (GOOD + "[policy]\nhalt_after = 0", "policy.halt_after", "a whole number, at least 1"),
    (GOOD + '[policy]\nstrict = "yes"', "policy.strict", "true or false"),
    (GOOD + '[policy.notes]\nstear = "x"', "policy.notes.stear", "did you mean 'steer'?"),
    (GOOD + '[policy.notes]\nsteer = ""', "policy.notes.steer", "a string of 1 to"),
    (GOOD + "[agents.fixer.policy.turn]\nwindows = 3", "agents.fixer.policy.turn.windows", "'window'?"),
    (TOOLS + "[tools.statu]\npoll = true", "tools.statu", "did you mean 'status'?"),
    (TOOLS + "[tools.status]\ntimeout = 1", "tools.status.timeout", "did you mean 'timeout_seconds'?"),
    (TOOLS + "[tools.status]\npoll = 1", "tools.status.poll", "true or false"),
    (TOOLS + '[policy.signature]\npoll_tools = ["statu"]', "policy.signature.poll_tools", "'status'?"),
    (TOOLS + "[policy.signature.tools.statu]\nrepeats = 5", "policy.signature.tools", "'status'?"),
    ("[agents.a", "not valid TOML", "close each quote and bracket"),
    ("\n\ntask = “x”", "not valid TOML", "line 3, column 8); use straight quotes"),
    ("api_key = sk-secret", "not valid TOML", 'put text in "quotes"'),
    (GOOD + GOOD, "not valid TOML", "give each table and key once"),
]


@pytest.mark.parametrize(("config", "key", "fix"), BAD, ids=[f"{key}-{fix}" for _, key, fix in BAD])
def test_a_fault_gets_one_line_with_the_file_the_key_and_the_fix(load, tmp_path, config, key, fix):
    with pytest.raises(ConfigError) as caught:
        load(config)
    message = str(caught.value)
    assert message.startswith(f"{tmp_path / 'agents.toml'}: {key}: ")
    assert fix in message
    assert "\n" not in message
    assert "sk-secret" not in message


def test_a_file_that_cannot_be_read_is_explained(load, tmp_path):
    for path, cause in ((tmp_path / "gone.toml", "no such file"), (tmp_path, "this is a folder")):
        with pytest.raises(ConfigError, match=cause):
            load_config(path)
    with pytest.raises(ConfigError, match="limit of 16 MiB"):
        load(b"#" * (MAX_BYTES + 1))
    with pytest.raises(ConfigError, match="line 2 is not UTF-8"):
        load("\n# café".encode("cp1252"))
    with pytest.raises(ConfigError, match="line 3 is not UTF-8"):
        load("\n\n".encode("utf-8-sig") + b"\xff")
    with pytest.raises(ConfigError, match="nested too deeply"):
        load("a = " + "[" * 10_000)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]
)
def test_any_unicode_encoding_and_line_ending_reads_alike(load, encoding, newline):
    text = GOOD.replace('"Fix the failing test"', '"""\nRépare\n测试"""').replace("\n", newline)
    assert load(text.encode(encoding)).agents[0].task == "Répare\n测试"


def test_provider_keys_reach_the_constructor(load, monkeypatch):
    monkeypatch.setenv("SMALL_KEY", "key")
    keys = 'api_key_env = "SMALL_KEY"\nstall_seconds = 7\nfallbacks = ["big"]\noptions = {seed = 1}'
    providers = load(small(keys) + BIG).providers
    assert [type(entry.provider).__name__ for entry in providers.values()] == ["OpenAI", "Anthropic"]
    entry = providers["small"]
    assert (entry.fallbacks, entry.provider.stall_seconds, entry.provider.options) == (
        ("big",),
        7,
        {"seed": 1},
    )


def test_an_agents_policy_is_merged_over_the_files_at_every_depth(load):
    config = load(
        GOOD + "policy.turn.window = 3\n[policy]\nhalt_after = 9\nturn = {window = 5, similarity = 0.5}"
    )
    policy = config.agents[0].agent.policy
    assert (policy.halt_after, policy.turn.window, policy.turn.similarity) == (9, 3, 0.5)
    assert config.policy.turn.window == 5


def test_a_custom_agent_needs_no_provider_or_task(load):
    (entry,) = load('[agents.a]\nmain = "mine:main"').agents
    assert (entry.agent.main.__name__, entry.task) == ("main", None)


def test_agents_are_each_others_tools_in_any_order_and_only_those_with_a_task_are_launched(load, tmp_path):
    config = load(
        'journal = "postgresql://127.0.0.1/runs"\n'
        + GOOD
        + """
        agents = ["fact finder", "writer"]
        [agents.writer]
        provider = "small"
        task = "Write the daily note"
        agents = ["fact finder"]
        [agents."fact finder"]
        main = "mine:main"
        description = "Finds facts."
        [tools.writer]
        approval = true
        [policy.signature]
        poll_tools = ["fact_finder"]
        [temporal]
        address = "127.0.0.1:7233"
        """
    )
    fixer, writer, finder = (entry.agent for entry in config.agents)
    assert [entry.is_launched for entry in config.agents] == [True, True, False]
    assert (fixer._toolbox.agents, writer._toolbox.agents) == ((finder, writer), (finder,))
    assert fixer._toolbox.schemas[0].description == "Finds facts."
    assert [fixer._toolbox.may_need_approval(name) for name in ("fact_finder", "writer")] == [False, True]
    assert list(load_submission(str(tmp_path / "agents.toml")).tasks) == ["fixer", "writer"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_is_a_table_or_a_file_that_each_load_reads_again(load, tmp_path, encoding):
    def output_type(line):
        return load(GOOD + line).agents[0].agent.output_type

    for word in ("café", "测试"):
        (tmp_path / "report.json").write_bytes(f'{{\r\n"enum": ["{word}"]}}'.encode(encoding))
        assert output_type('output_schema = "report.json"') == {"enum": [word]}
        assert output_type(f'output_schema = {{ enum = ["{word}"] }}') == {"enum": [word]}
    assert output_type('output_type = "shapes:Maybe"') == sys.modules["shapes"].Report | None


def test_a_missing_extra_is_named(load, local_extra):
    local_extra(False)
    with pytest.raises(ConfigError, match=r"providers\.l\..*\[local\]"):
        load(GOOD + '[providers.l]\nkind = "local"')


def test_a_model_folder_is_relative_to_the_file(load, local_extra, tmp_path):
    local_extra(True)
    (tmp_path / "weights").mkdir()
    config = load(GOOD + '[providers.l]\nkind = "local"\nmodel = "weights"')
    assert config.providers["l"].provider.model == str(tmp_path / "weights")


@pytest.mark.usefixtures("load")
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("local", "Local"),
        ("ollama", "Ollama"),
        ("openai", "Responses"),
        ("anthropic", "Anthropic"),
        ("coder", "Anthropic"),
    ],
)
def test_the_ready_configs_load(name, kind, local_extra, monkeypatch):
    local_extra(True)
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, "unused")
    config = load_config(CONFIGS / f"{name}.toml")
    assert {type(entry.provider).__name__ for entry in config.providers.values()} == {kind}
    assert len(config.agents) == 1


def test_an_agent_option_that_no_request_may_have_is_refused_before_the_run(tmp_path):
    (tmp_path / "agents.toml").write_text(GOOD + "options = { stream = false }")
    with pytest.raises(ConfigError, match=r"agents\.fixer\.options\.stream: the supervisor sets this field"):
        load_config(tmp_path / "agents.toml")


def test_a_stop_table_joins_its_keys_with_or_and_its_groups_as_they_say(load):
    config = load(
        GOOD
        + """
        [stop]
        turns = 9
        soft = { tokens = 5 }
        all = [{ text = "a.", any = { seconds = 2, when = "mine:status" } }, { pattern = "b.", turns = 3 }]
        """
    )
    assert repr(config.stop) == (
        "(((Turns(9) | Tokens(5, soft=True)) | (Mentions('a.') & (Time(2) | When(status))))"
        " | (Mentions(re.compile('b.')) & Turns(3)))"
    )


@pytest.mark.anyio
async def test_checks_look_in_the_workspace_unless_they_name_a_folder(load, tmp_path):
    (tmp_path / "repo").mkdir()
    checks = """checklist = [
        { files_exist = "mine.py", name = "by default" },
        { files_exist = ["mine.py"], folder = ".", name = "named" },
        { command = "true && test -f mine.py", shell = true, name = "command" },
        { files_absent = ["*.py"], name = "absent" },
        { function = "mine:status", timeout_seconds = 5 },
    ]
    """
    for workspace, unmet in [("", ["absent"]), ('workspace = "repo"', ["by default", "command"])]:
        checklist = load(GOOD + checks + workspace).agents[0].agent._checklist
        assert [each.name for each in await checklist.review("", {}, ())] == unmet


def test_a_tool_may_be_an_agent_from_a_module(load):
    [entry] = load(GOOD + 'tools = ["crew:helper"]\n[tools.helper]\napproval = true\n').agents
    assert [child.name for child in entry.agent._toolbox.agents] == ["helper"]
