"""Structured output on the golden model: whether answers validate, and what drafts and masks cost.

    python scripts/measure_structured.py MODEL schemas.jsonl [CONFIG]

Each line of the file is a JSON schema. The model is asked for an example of each, greedily, without
drafts and with `auto`. For the host's time, every eighth question is also asked without its schema.
"""

import json
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from jsonschema import Draft202012Validator

from tercet.golden.machine import Machine
from tercet.host import Generation, Runner, load
from tercet.spec.device import Bytes, Meanwhile
from tercet.spec.passes import Pass, Result
from tercet.support.tables import table

OPTIONS = {"chat": True, "max_new": 160, "temperature": 0, "repetition_penalty": 1}


def ask(model: Runner, schema: dict, enforced: bool = True) -> Generation:
    question = f"Write one JSON object that follows this schema: {json.dumps(schema)}"
    return model.generate(question, json_schema=schema if enforced else None, **OPTIONS)


def is_valid(answer: Generation, schema: dict) -> bool:
    checker = Draft202012Validator.FORMAT_CHECKER
    return Draft202012Validator(schema, format_checker=checker).is_valid(json.loads(answer.text))


def host_milliseconds(answers: Sequence[Generation]) -> float:
    return 1e3 * sum(x.host_seconds for x in answers) / sum(x.passes for x in answers)


def measure(model: Runner, schemas: Sequence[dict]) -> tuple[list[Generation], dict[str, str]]:
    upload, sent = Machine.upload, []

    def counted(device: Machine, address: int, data: Bytes) -> None:
        sent.append(len(data))
        upload(device, address, data)

    answers, free = [], []
    for number, schema in enumerate(schemas):
        with patch.object(Machine, "upload", counted):
            answers.append(ask(model, schema))
        if number % 8 == 0:
            free.append(ask(model, schema, enforced=False))
    finished = [pair for pair in zip(answers, schemas, strict=True) if pair[0].stop == "eos"]
    passes = sum(x.passes + 1 for x in answers)
    return answers, {
        "finished answers": f"{len(finished)} of {len(answers)}",
        "of those, valid": f"{sum(is_valid(*pair) for pair in finished)}",
        "tokens": f"{sum(len(x.tokens) for x in answers):,}",
        "passes that gave tokens": f"{passes:,}",
        "masks sent a pass": f"{len(sent) / passes:.2f}",
        "bytes sent a pass": f"{sum(sent) / passes:,.0f}",
        "host's ms a pass": f"{host_milliseconds(answers):.3f}",
        "the same without a schema": f"{host_milliseconds(free):.3f}",
    }


def replayed(name: str, schemas: Sequence[dict], **settings: Any) -> tuple:
    """The golden model empties the processor's caches, which a core does not. So the host is timed
    in a second run, which is given the first one's results."""
    run, results = Machine.run, deque()

    def record(device: Machine, request: Pass, meanwhile: Meanwhile = None) -> Result:
        results.append(run(device, request, meanwhile))
        return results[-1]

    def replay(device: Machine, request: Pass, meanwhile: Meanwhile = None) -> Result:
        started = time.perf_counter()
        if meanwhile:
            meanwhile()
        return replace(results.popleft(), seconds=time.perf_counter() - started)

    def with_passes(passes: Callable) -> tuple:
        with patch.object(Machine, "run", passes), load(name, **settings) as model:
            return measure(model, schemas)

    with_passes(record)
    return with_passes(replay)


def main(name: str, file: str, config: str = "kv260") -> None:
    schemas = [json.loads(line) for line in Path(file).read_text().splitlines()]
    settings = {"backend": "golden", "config": config}
    results = [replayed(name, schemas, draft=draft, **settings) for draft in (None, "auto")]
    (plain, first), (drafted, second) = results
    print(table([("", "no drafts", "auto"), *((x, first[x], second[x]) for x in first)]))
    same = sum(a.tokens == b.tokens for a, b in zip(plain, drafted, strict=True))
    print(f"{same} of {len(schemas)} answers are the same with drafts.")


if __name__ == "__main__":
    main(*sys.argv[1:])
