"""A CLI's session on disk: a conversation for each of its agents, read and written under one lock."""

import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from zlib import adler32, crc32

import msgspec

from supervisor._hooks import folder
from supervisor._hooks.conversation import Begun, Conversation, Saved
from supervisor._hooks.options import Options
from supervisor._hooks.policies import policy_for
from supervisor._hooks.transcript import Report, Said
from supervisor._hooks.types import Answer, Calling, Ended, Event, Idle, Prompted, Returned

_VERSION = "1"
"""Change it with the meaning of `Saved`. Older states are then ignored, and swept away."""
_COARSE_SECONDS = 0.02
"""A file's time may lag the clock by this much."""
_DECODER = msgspec.msgpack.Decoder(tuple[str, Saved])
_RECORDER = "from supervisor._hooks.recorder import main; main()"


class Session:
    """`faults` are those that did not keep an event from being judged."""

    def __init__(self, options: Options, name: str) -> None:
        self.faults: list[str] = []
        self._options, self._name = options, name
        self._path = os.path.join(options.state, "sessions", f"{options.cli}-{_digest(name)}")
        self._hook = (options.state, options.cli, options.scope)
        self._has_reports = False

    def take(self, event: Event) -> Answer:
        """Nothing is denied unless that could be saved. After a fault the agent starts afresh.

        Otherwise a halt could outlast the prompt that should have lifted it.
        """
        try:
            with self._lock():
                answer = self._take(event)
        except BaseException:
            folder.remove(self._file(event.agent))
            raise
        finally:
            if self._has_reports:
                self._start_recorder()
        return answer

    def _take(self, event: Event) -> Answer:
        if isinstance(event.happened, Ended):
            self._end(event)
            return Answer()
        if not isinstance(event.happened, Prompted) and self._is_guarded_by_project():
            return Answer()
        if self._options.cli == "gemini":
            return self._take_unattributed(event)
        return self._advance(event.agent, self._load(event.agent), event)

    def _end(self, event: Event) -> None:
        """The other scope's hook may have yet to run, so its files are left."""
        folder.remove(self._news_file())
        for name in os.listdir(self._path):
            if name.startswith(self._prefix(self._options.scope)):
                if (loaded := self._load_file(name)) and loaded[1].transcript.is_journalled:
                    self._advance(*loaded, event)
                folder.remove(os.path.join(self._path, name))
        with suppress(OSError):
            os.rmdir(self._path)

    def _take_unattributed(self, event: Event) -> Answer:
        """Gemini CLI does not say whose a call is, so a child has those made while it is the only one."""
        main = self._load("")
        children = _delegations(main)
        match event.happened:
            case Calling(call) if call.task is None:
                is_mains = not children
            case Returned([result]):
                is_mains = not children or any(each.call.key == result.call.key for each in main.begun)
            case _:
                is_mains = True
        if is_mains:
            return self._advance("", main, event)
        if len(children) > 1:
            return Answer()  # Several may well read the same file.
        agent = f"{int(children[0].time * 1000):x}"
        return self._advance(agent, self._load(agent), event)

    def _advance(self, agent: str, saved: Saved, event: Event) -> Answer:
        saved.model = event.model or saved.model
        policy = policy_for(self._options, saved.model)
        conversation, progress = Conversation(saved, policy), saved.guard.progress_count
        self._catch_up(agent, conversation, saved, event)
        marked = saved.marks_replies
        answer = conversation.take(event)
        self.faults += conversation.faults
        is_last = isinstance(event.happened, Idle | Ended)
        entries = saved.transcript.take_unreported(at_a_pause=is_last or isinstance(event.happened, Prompted))
        folder.write(self._file(agent), msgspec.msgpack.encode((agent, conversation.save())))
        if agent and saved.guard.progress_count > progress and not is_last:
            folder.write(self._news_file(), b"")
        if saved.marks_replies and not marked and self._options.cli == "claude":
            folder.note_activity(*self._hook, "marks")
        if entries or (is_last and saved.transcript.is_journalled):
            report = Report(
                options=self._options,
                run=f"{self._options.cli}-{self._name}" + (f".{agent}" if agent else ""),
                model=saved.model,
                preset=policy.preset,
                entries=entries,
                is_last=is_last,
            )
            path = os.path.join(folder.made(self._options.state, "outbox"), f"{time.time_ns()}-{os.getpid()}")
            folder.write(path, msgspec.msgpack.encode(report))
            self._has_reports = True
        return answer

    def _catch_up(self, agent: str, conversation: Conversation, saved: Saved, event: Event) -> None:
        """Tell a conversation what it needs to know of the others."""
        is_new = saved.monitors is None
        if is_new:  # Or a first reply's calls would be taken for as many replies.
            saved.marks_replies = os.path.exists(folder.activity_file(*self._hook, "marks"))
        if agent and not isinstance(event.happened, Prompted):
            if is_new or (saved.halt and self._load("").prompted_at > saved.heard_at):
                conversation.prompt(Prompted(self._childs_task(), "person"), event.time)
        elif isinstance(event.happened, Calling) and os.path.exists(self._news_file()):
            folder.remove(self._news_file())
            if event.happened.call.task is None:  # Handing out the same task again is still a loop.
                conversation.note_progress(event.time)

    def _childs_task(self) -> str:
        """No event says which call started a child, so it gets the task of each that may have.

        The monitors need it, since a task may ask for a call to be repeated.
        """
        main = self._load("")
        if tasks := [each.call.task or "" for each in _delegations(main)]:
            return "\n\n".join(tasks)
        said = (each.message for each in reversed(main.transcript.entries) if isinstance(each, Said))
        calls = next((message.tool_calls for message in said if message.tool_calls), ())
        return "\n\n".join(call.arguments for call in calls)  # It was started in the background.

    def _load(self, agent: str) -> Saved:
        loaded = self._load_file(os.path.basename(self._file(agent)))
        return loaded[1] if loaded else Saved()

    def _load_file(self, name: str) -> tuple[str, Saved] | None:
        data = folder.read(os.path.join(self._path, name))
        try:
            return None if data is None else _DECODER.decode(data)
        except (msgspec.MsgspecError, ValueError) as error:
            self.faults.append(f"a conversation's state was damaged, so it was started afresh: {error}")
            return None

    def _file(self, agent: str) -> str:
        return os.path.join(self._path, self._prefix(self._options.scope) + _digest(agent))

    def _prefix(self, scope: str) -> str:
        return f"{'user' if scope == 'user' else 'project'}-{_VERSION}-"

    def _news_file(self) -> str:
        """It exists if a child has made progress since the main agent's last call."""
        return os.path.join(self._path, self._prefix(self._options.scope) + "news")

    def _is_guarded_by_project(self) -> bool:
        """With both installed each event comes twice, and the project's hook is the more particular.

        It has to have run since the last prompt, since it may have been removed.
        """
        path = os.path.join(self._path, self._prefix("project") + _digest(""))
        if self._options.scope != "user" or not os.path.exists(path):
            return False
        return os.path.getmtime(path) > self._load("").prompted_at - _COARSE_SECONDS

    @contextmanager
    def _lock(self) -> Iterator[None]:
        if not os.path.isdir(self._path):
            folder.sweep(self._options.state)
            folder.made(self._options.state, "sessions", os.path.basename(self._path))
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _start_recorder(self) -> None:
        """It has none of our streams, or the CLI would wait for it, and a process group of its own.

        A session of its own is not to be had: conda's Pythons are built without `setsid` for `posix_spawn`.
        """
        command = [sys.executable, "-E", "-P", "-c", _RECORDER, self._options.state]
        streams = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
        try:
            os.posix_spawn(sys.executable, command, os.environ, file_actions=streams, setpgroup=0)
        except OSError as error:
            self.faults.append(f"the journal's writer could not be started: {error}")


def _delegations(saved: Saved) -> list[Begun]:
    return [each for each in saved.begun if each.call.task is not None and each.result is None]


def _digest(name: str) -> str:
    data = name.encode()
    return f"{crc32(data):08x}{adler32(data):08x}"
