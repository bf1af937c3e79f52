"""Record a model's answers from any OpenAI-compatible server, with nothing in between.

    python -m benchmarks.loopset.record BASE_URL MODEL >> unlabelled.jsonl

Prints a JSON line for each answer. A key, if the server needs one, is read from LOOPSET_API_KEY.
"""

import argparse
import json
import os
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from benchmarks.loopset.prompts import PROMPTS


def record(base_url: str, model: str, prompt: str, temperature: float, max_tokens: int) -> dict[str, Any]:
    question = {"role": "user", "content": PROMPTS[prompt]}
    body = {"model": model, "messages": [question], "temperature": temperature, "max_tokens": max_tokens}
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("LOOPSET_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    url = base_url.rstrip("/") + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body | {"seed": 1}).encode(), headers)
    with urllib.request.urlopen(request, timeout=900) as response:
        choice = json.load(response)["choices"][0]
    return {
        "id": f"{model}/{prompt}/{temperature:g}",
        "model": model,
        "temperature": temperature,
        "finish_reason": choice["finish_reason"],
        "messages": [question, {"role": "assistant", "content": choice["message"]["content"] or ""}],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("base_url", help="such as http://127.0.0.1:8080/v1")
    parser.add_argument("model")
    parser.add_argument("--temperatures", type=float, nargs="+", default=[0, 0.5, 1])
    parser.add_argument("--max-tokens", type=int, default=500)
    parser.add_argument("--parallel", type=int, default=8, help="requests at a time")
    options = parser.parse_args()
    failed = False
    with ThreadPoolExecutor(options.parallel) as pool:
        jobs = {
            pool.submit(record, options.base_url, options.model, prompt, heat, options.max_tokens): prompt
            for prompt in PROMPTS
            for heat in options.temperatures
        }
        for job in as_completed(jobs):
            try:
                print(json.dumps(job.result()), flush=True)
            except (OSError, ValueError, LookupError) as error:
                print(f"{jobs[job]}: {error!r}", file=sys.stderr)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
