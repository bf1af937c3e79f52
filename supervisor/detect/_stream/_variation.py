"""Says how the numbers change from one copy of a template to the next."""

import re
from itertools import pairwise
from typing import Literal

from supervisor.detect._stream._tokens import NUMBER

Variation = Literal["labels", "counter", "search", "data"]

_LONGEST_CYCLE = 4
_MOST_STEPS = 3
_ONE_WAY = 0.85
_LABEL = re.compile(r"(?:\n[^\d\n]{0,16}?|[.!?。] ?(?:[^\W\d]+ )?)\d+(?=\**[.):：、）](?!\d))")


def variation(sample: str, fields: int) -> Variation:
    """How the numbers change in copies of a template that has `fields` of them.

    `labels`: only the numbering of the items changes. `counter`: every field is fixed or moves by a
    fixed step, so a copy tells nothing new. `search`: some field moves one way, and others may hold results.
    `data`: no field does.
    """
    # The first and last numbers may be cut short.
    content = NUMBER.findall(_LABEL.sub("\n", sample))[1:-1]
    numbers = NUMBER.findall(sample)[1:-1]
    unlabelled = round(fields * len(content) / len(numbers)) if numbers else 0
    if not unlabelled or (len(content) > unlabelled and content[unlabelled:] == content[:-unlabelled]):
        return "labels"
    ends = [int(number[-18:]) for number in numbers]
    steps = [after - before for before, after in zip(ends, ends[fields:], strict=False)]
    # A field may go round a few values while another counts.
    cycles = range(fields, (_LONGEST_CYCLE + 1) * fields, fields)
    if any(len(steps) >= 2 * cycle and steps[cycle:] == steps[:-cycle] for cycle in cycles):
        # Many fields that each move in their own way are a calculation.
        return "counter" if len({*steps[:fields]} - {0}) <= _MOST_STEPS else "search"
    for field in range(fields):
        values = [(len(number), number) for number in numbers[field::fields]]
        rises, falls = sum(a < b for a, b in pairwise(values)), sum(a > b for a, b in pairwise(values))
        if len(values) >= 3 and max(rises, falls) >= _ONE_WAY * (len(values) - 1):
            return "search"
    return "data"
