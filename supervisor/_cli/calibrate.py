"""`supervisor calibrate`."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import tomli_w

from supervisor._cli.recordings import chosen_policy, progress_bar
from supervisor._cli.text import complain, json_line, one_line, print_result, safe_json
from supervisor._scan import sources
from supervisor._scan.calibration import Labelled, calibrate
from supervisor._scan.calibration_space import changes
from supervisor._scan.reader import read
from supervisor._scan.recording import BadRecord, Problem
from supervisor._scan.scoring import CONFIDENCE, Figures, tally, trials_needed, truth_of
from supervisor.errors import ConfigError
from supervisor.policy import Policy

_FEW_LOOPS = 20
_PLACES_SHOWN = 5
_LEAST_PROVABLE = 1e-9


def calibrate_files(
    paths: list[str], rate_text: str, json: bool, config: str | None, preset: str | None
) -> int:
    """Return the exit code."""
    rate, start = _rate(rate_text), chosen_policy(config, preset)
    sample, unlabelled, bad = _read_sample(paths)
    if all(truth.looped for _, truth in sample):
        raise ConfigError(
            f"there is nothing to measure false stops on ({len(sample)} loops, {unlabelled} unlabelled); "
            'add "label": "clean" or "productive" beside the "messages" of good conversations'
        )
    result = calibrate(sample, start, rate, progress_bar)
    after = tally(result.after)
    wrong = [(rec, outcome) for (rec, _), outcome in zip(sample, result.after, strict=True) if outcome.wrong]
    warnings = [*_warnings(after, rate, result.reached), *result.crashes]
    for warning in warnings:
        complain("warning", warning)
    report = {
        "false_stop_rate": rate,
        "reached": result.reached,
        "unlabelled": unlabelled,
        "bad": bad,
        "current": tally(result.before),
        "proposed": after,
        "changes": changes(start, result.policy),
        "missed": [{"id": rec.id, "place": rec.place} for rec, o in wrong if not o.stopped],
        "falsely_stopped": [{"id": rec.id, "place": rec.place} for rec, o in wrong if o.stopped],
        "warnings": warnings,
        "policy": _policy_table(result.policy),
        "toml": policy_toml(result.policy),
    }
    # TOML's strings take the same escapes as JSON's.
    print_result(json_line(report) if json else safe_json(_commented(report)), utf8=True)
    return 2 if bad else 0 if result.reached else 1


def _rate(text: str) -> float:
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = math.nan
    if not 0 <= rate < 1:
        raise ConfigError(f"--false-stop-rate: {text!r:.40} is not at least 0 and under 1; write 0.01 or 1%")
    return rate


def _read_sample(paths: list[str]) -> tuple[list[Labelled], int, int]:
    """The labelled recordings, and how many were unlabelled and bad."""
    sample: list[Labelled] = []
    unlabelled = bad = 0
    found = sources.expand(paths)
    with progress_bar("Reading", sources.total_bytes(found)) as advance:
        for item in read(found, advance):
            try:
                if isinstance(item, Problem):
                    raise BadRecord(item.cause)
                if truth := truth_of(item):
                    sample.append((item, truth))
                else:
                    unlabelled += 1
            except BadRecord as error:
                bad += 1
                complain("error", f"{item.place}: {error}")
    return sample, unlabelled, bad


def _warnings(figures: Figures, rate: float, reached: bool) -> Iterator[str]:
    bound, wanted = figures.false_stop_bound or 0, f"{100 * rate:g}%"
    if not reached:
        yield (
            f"no setting that was tried reaches a false-stop rate of {wanted}; the closest stops "
            f"{figures.false_stops} of {figures.clean} clean recordings, so check their labels"
        )
    elif bound > rate:
        if rate < _LEAST_PROVABLE:
            advice = "no sample can show so low a rate"
        elif figures.clean < trials_needed(rate):
            advice = f"that takes at least {trials_needed(rate)}, with none stopped"
        else:
            advice = "for a margin, add more or ask for a lower rate"
        yield (
            f"{figures.clean} clean recordings cannot support a false-stop rate of {wanted}, "
            f"since the true rate may be {bound:.2%}; {advice}"
        )
    if figures.loops < _FEW_LOOPS:
        yield f"with {figures.loops} labelled as loops, the sample says little about what a policy would miss"


def _column(figures: Figures) -> dict[str, str | None]:
    def shown(value: float | None, form: str) -> str | None:
        return None if value is None else format(value, form)

    return {
        "loops caught": f"{figures.caught} of {figures.loops}",
        "false stops": f"{figures.false_stops} of {figures.clean}",
        "false-stop rate": shown(figures.false_stop_rate, ".2%"),
        f"  {CONFIDENCE:.0%} upper bound": shown(figures.false_stop_bound, ".2%"),
        "false flags": f"{figures.false_flags} of {figures.clean}",
        "median delay, characters": shown(figures.median_delay_chars, ".0f"),
        "median delay, turns": shown(figures.median_delay_turns, "g"),
        "wasted characters saved": shown(figures.chars_saved_rate, ".1%"),
        "wasted turns saved": shown(figures.turns_saved_rate, ".1%"),
    }


def _commented(report: dict[str, Any]) -> str:
    """The policy under the figures as comments, so that the whole output is a config file."""
    before, after = _column(report["current"]), _column(report["proposed"])
    lines = [
        f"Calibrated for a false-stop rate of at most {100 * report['false_stop_rate']:g}%"
        + ("." if report["reached"] else ", which was NOT reached."),
        f"Skipped: {report['unlabelled']} unlabelled, {report['bad']} bad.",
        "",
        f"{'':26}{'current':>14}{'proposed':>14}",
        *(
            f"{name:26}{before[name] or '-':>14}{after[name] or '-':>14}"
            for name in before
            if before[name] or after[name]
        ),
        "",
        *(f"{name}: {old} -> {new}" for name, (old, new) in report["changes"].items()),
        "The proposal was fitted to this sample, so expect it to do worse on others."
        if report["changes"]
        else "No change is proposed: none that was tried does better on this sample.",
    ]
    for title, name in [("Falsely stopped", "falsely_stopped"), ("Missed", "missed")]:
        if places := [entry["place"] for entry in report[name]]:
            more = f", and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
            lines.append(f"{title}: {', '.join(places[:_PLACES_SHOWN])}{more}")
    return "".join(f"# {one_line(line)}".rstrip() + "\n" for line in lines) + f"\n{report['toml']}"


def _policy_table(policy: Policy) -> dict[str, Any]:
    """Return the preset, and every setting that is not the default."""
    changed = _without_defaults(msgspec.to_builtins(policy), msgspec.to_builtins(Policy()))
    return {"preset": policy.preset} | changed


def _without_defaults(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_defaults(value, defaults.get(name, {})) if isinstance(value, dict) else value
        for name, value in table.items()
        if value != defaults.get(name)
    }


def policy_toml(policy: Policy) -> str:
    return tomli_w.dumps({"policy": _policy_table(policy)})
