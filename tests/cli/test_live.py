import io
import os
import pty
import re
import termios
import threading
from contextlib import suppress

import pytest
from rich.cells import cell_len
from rich.console import Console

from supervisor._cli.panes import Pane, draw
from supervisor.messages import Marker, Message, Reasoning, Retraction, Text
from tests.cli.harness import CONFIG, call, model_server
from tests.servers import Reply

HOSTILE = "[bold]x[/nope] :dog: \x1b]0;title\x07"
SPELLED = r"[bold]x[/nope] :dog: \x1b]0;title\x07"


def drawn(panes, width=80, height=24):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(draw(panes, "", console))
    return console.file.getvalue()


def left_on_screen(raw):
    """Plays the two controls that a redraw uses: up one line, and erase the line."""
    lines, row = [""], 0
    for token in re.findall(r"\x1b\[[?\d;]*[a-zA-Z]|\n|[^\x1b\r\n]+", raw):
        if token == "\n":
            row += 1
            lines += [""] * (row == len(lines))
        elif token == "\x1b[1A":
            row -= 1
        elif token == "\x1b[2K":
            lines[row] = ""
        elif token[0] != "\x1b":
            lines[row] += token
    return "\n".join(line.rstrip() for line in lines)


def test_a_retraction_takes_text_and_reasoning_off_the_screen():
    pane = Pane("fixer")
    for item in (Text("old turn"), Message("assistant"), Reasoning("hmm"), Text("again " * 2000)):
        pane.read(item)
    assert "again again" in drawn([pane])
    for item in (Retraction(12_000, 3), Marker("big takes over", "loop"), Text("fresh")):
        pane.read(item)
    assert re.findall("old turn|hmm|again|fresh|big takes over", drawn([pane])) == ["big takes over", "fresh"]


def test_markers_keep_their_place_around_a_long_text():
    pane = Pane("fixer")
    for item in (Marker("before", "loop"), Text("word\n" * 99 + "last"), Marker("after", "loop")):
        pane.read(item)
    assert re.findall("before|last|after", drawn([pane])) == ["before", "last", "after"]


def test_names_and_text_are_neither_markup_nor_escapes():
    pane = Pane(HOSTILE)
    pane.provider = HOSTILE
    pane.read(Text(HOSTILE))
    pane.read(Marker(HOSTILE, "loop"))
    assert drawn([pane], width=200).count(SPELLED) == 5


@pytest.mark.parametrize(("width", "height"), [(200, 60), (80, 24), (40, 12), (20, 6)])
@pytest.mark.parametrize("count", [1, 3, 500])
def test_the_panes_fit_the_terminal(count, width, height):
    panes = [Pane(f"a rather long name for agent {number}") for number in range(count)]
    for pane in panes:
        pane.read(Text("很长的一行\twords " * 500 + "END"))
    lines = drawn(panes, width, height).splitlines()
    assert len(lines) < height
    assert max(map(cell_len, lines)) <= width
    assert height < 12 or any("END" in line for line in lines)


def test_a_terminal_streams_text_and_keeps_the_interventions_and_the_whole_answer(start):
    shown = threading.Event()
    answer = [HOSTILE, *(f"{7**n:x}" for n in range(30, 70))]

    class Looping(Reply):
        def pieces(self, text, channel):
            if channel == "text":
                yield "Provisional words. "
                shown.wait(30)
                yield from ["I will look at the test again. "] * 5000

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (20, 100))
    raw = b""
    with model_server(call("shout"), Looping(), "\n".join(answer)) as (url, _):
        config = CONFIG.format(url=url) + 'tools = ["mine:shout"]'
        code = f"def shout(): print('printed', {HOSTILE!r})"
        process = start(config, code=code, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends a pty with EIO.
            while data := terminal.read(65536):
                raw += data
                if b"Provisional words." in raw:
                    shown.set()
    screen = left_on_screen(raw.decode())
    assert (process.wait(), shown.is_set()) == (0, True)
    assert b"\x1b]" not in raw
    assert raw.rindex(b"\x1b[?25h") > raw.rindex(b"\x1b[?25l")
    assert "Provisional" not in screen
    assert f"printed {SPELLED}\n" in screen
    assert re.search(r"fixer loop detected: .+\(stream\s+monitor", screen, re.DOTALL)
    assert "\n".join([SPELLED, *answer[1:]]) in screen
    assert len(re.findall(r"fixer +completed +small +\d\.\d\d", screen)) == screen.count("loopy_value") == 1
