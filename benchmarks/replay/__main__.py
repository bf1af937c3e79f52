"""Replay recorded Gemini and Ollama exchanges through the product.

Each line of RECORDINGS is an exchange, with its `api`, `path`, `request`, `status`, `headers` and `body`, and
the `source`, `file` and number `n` that name it. Each file has its own key, so only its own exchanges can be
taken for one conversation. The stages are:

  decoded    A provider's text, reasoning, calls, usage and finish reason, against a separate reading.
  request    Through `supervisor serve`, it goes up once, with the same path and JSON. It may become a stream.
  reply      The same status comes back, with the same JSON, event for event.
  assembled  A stream is asked for as one reply, and must still say the same.
  array      A Gemini stream is asked for without `alt=sse`, and must have the same events.

Every exchange that is not a `whole` pass is listed. One is `noted` if its only difference is a note that an
intervention added to its request, and `shortened` if it is that one took surplus copies of a call out of its
reply. Any other is `wrong`, and makes the exit status 1. The last line is JSON: [passed, run] for each stage,
those counts, and the interventions.
"""

import argparse
import asyncio
import json
import lzma
import re
import sys
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import aiohttp

from benchmarks.replay import stages
from benchmarks.replay.servers import Upstream, gateway
from supervisor.providers._kinds import HTTP_KINDS

APIS = ("gemini", "ollama")
OUTCOMES = ("whole", "noted", "shortened", "wrong")
STAGES = ("decoded", "request", "reply", "assembled", "array")


@dataclass
class Result:
    record: dict
    found: dict = field(default_factory=dict)
    """The differences, for each stage that applies."""
    only_notes: bool = False
    only_copies: bool = False
    same_bytes: bool = False
    run: str | None = None
    interventions: list = field(default_factory=list)
    """All those of its run."""

    @property
    def outcome(self):
        failed = [stage for stage, wrong in self.found.items() if wrong]
        if failed == ["request"] and self.only_notes and self.interventions:
            return "noted"
        if failed == ["reply"] and self.only_copies and self.interventions:
            return "shortened"
        return "wrong" if failed else "whole"


def name_of(record):
    return f"{record['source']}:{record['file']}#{record['n']} {record['api']}"


async def replay(records, mode="enforce"):
    events, results, gateways, keys = [], [], {}, {}
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(Upstream().serving())
        http = await stack.enter_async_context(aiohttp.ClientSession())
        providers = {api: HTTP_KINDS[api]("m", base_url=upstream.url) for api in {r["api"] for r in records}}
        for provider in providers.values():
            stack.push_async_callback(provider.aclose)
        for mount in {stages.mount_of(record) for record in records}:
            gateways[mount] = await stack.enter_async_context(gateway(upstream.url + mount, events))

        async def ask(record, path, request, key):
            upstream.play(record)
            mount = stages.mount_of(record)
            headers = {"x-goog-api-key": key} if record["api"] == "gemini" else {"authorization": key}
            headers["x-supervisor-mode"] = mode
            async with http.post(
                gateways[mount] + path.removeprefix(mount), json=request, headers=headers
            ) as got:
                return stages.Answer(got.status, await got.text(), got.headers.get("x-supervisor-run"))

        for record in records:
            key = keys.setdefault((record["source"], record["file"]), f"recording-{len(keys):06}")
            path, request = record["path"], record["request"]
            results.append(result := Result(record))
            upstream.play(record)
            result.found["decoded"] = await stages.decoding(providers[record["api"]], record)
            answer = await ask(record, path, request, key)
            result.found["request"] = stages.request_changes(record, upstream.asked)
            result.only_notes = not stages.request_changes(record, stages.without_notes(upstream.asked))
            result.found["reply"] = stages.reply_changes(record, answer)
            result.only_copies = stages.lacks_only_copies(record, answer)
            result.same_bytes, result.run = answer.body == record["body"], answer.run
            if stages.is_good_stream(record):
                answer = await ask(record, *stages.unstreamed(path, request), f"{key}-whole-{record['n']}")
                result.found["assembled"] = stages.assembly_changes(record, answer)
            if stages.is_good_stream(record) and record["api"] == "gemini":
                answer = await ask(record, path.partition("?")[0], request, f"{key}-array-{record['n']}")
                is_array = answer.body.startswith("[")
                result.found["array"] = stages.reply_changes(record, answer) if is_array else {"array": False}
    _assign_interventions(results, events)
    return results


def _assign_interventions(results, events):
    """One intervention may have several events."""
    by_run = defaultdict(dict)
    for event in events:
        if event["type"] in ("loop_detected", "steered"):
            said = f"{event.get('action', 'steer')} {event['kind']}"
            by_run[event["run"]].setdefault(event["intervention"], said)
    for result in results:
        result.interventions = list(by_run.get(result.run, {}).values())


def score(results):
    ran = {stage: [each.found[stage] for each in results if stage in each.found] for stage in STAGES}
    passed = {stage: [sum(not wrong for wrong in found), len(found)] for stage, found in ran.items()}
    return passed | {name: sum(each.outcome == name for each in results) for name in OUTCOMES}


def report(results):
    for result in results:
        if result.interventions or result.outcome != "whole":
            had = f" (its run had: {', '.join(result.interventions)})" if result.interventions else ""
            print(f"{result.outcome}: {name_of(result.record)}{had}")
            for stage, wrong in result.found.items():
                if wrong:
                    print(f"    {stage}: {json.dumps(wrong)}")
    for api in APIS:
        row = [each for each in results if each.record["api"] == api]
        counts = score(row)
        cells = [f"{stage} {counts[stage][0]}/{counts[stage][1]}" for stage in STAGES if counts[stage][1]]
        cells += (f"{name} {counts[name]}" for name in OUTCOMES)
        cells.append(f"same bytes {sum(each.same_bytes for each in row)}")
        cells.append(f"unsupervised {sum(each.run is None for each in row)}")
        print(f"{api}:", *cells, sep="  ")
    by_run = {result.run: result.interventions for result in results}
    kinds = Counter(kind for interventions in by_run.values() for kind in interventions)
    print(json.dumps(score(results) | {"interventions": kinds}))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recordings", metavar="RECORDINGS", help="a .jsonl.xz file")
    parser.add_argument("--only", default="", metavar="REGEX", help="searched in 'source:file#n api'")
    parser.add_argument("--mode", choices=("enforce", "observe"), default="enforce")
    arguments = parser.parse_args()
    with lzma.open(arguments.recordings, "rt", encoding="utf-8") as lines:
        known = (record for record in map(json.loads, lines) if record["api"] in APIS)
        records = [record for record in known if re.search(arguments.only, name_of(record))]
    if not records:
        parser.error("no Gemini or Ollama exchange was found")
    report(results := asyncio.run(replay(records, arguments.mode)))
    sys.exit(any(result.outcome == "wrong" for result in results))


if __name__ == "__main__":
    main()
