"""Writing logs, and reading them as `scan` does."""

from supervisor._scan.reader import read
from supervisor._scan.sources import expand
from tests.scan.samples import lines


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(records if isinstance(records, str) else lines(*records), "utf-8")
    return path


def load(path):
    return list(read(expand([str(path)])))


def load_log(folder, records, name="log.jsonl"):
    return load(write(folder / name, records))


def shape(recording):
    """A letter for each message: its role's first, `h` if a harness wrote it, or `n` if it is our note.

    A `|` is a compaction, and a `/` is the end of copied history.
    """

    def letter(at, message):
        return "n" if at in recording.supervised else "h" if at in recording.automatic else message.role[0]

    return "".join(
        "/" * (0 < at == recording.copied) + "|" * (at in recording.compactions) + letter(at, message)
        for at, message in enumerate(recording.messages)
    )


def outline(recordings):
    return [(each.id, each.parent, shape(each)) for each in recordings]
