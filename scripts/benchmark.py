"""Time what users do, through the command line, Python and the server, on a small and a large
model.

    python scripts/benchmark.py [--llama-bench PATH --gguf FILE] [--slow] [WORD ...]

It runs the rows whose names have one of the words, or else all. Each command runs once to warm the
cache, and is then timed. It uses only what the manual shows, so it runs on other releases too.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TERCET = [sys.executable, "-P", "-m", "tercet.cli"]
HERE = Path(__file__).resolve()
TEXT = "\n".join(topics.values())
Figures = dict[str, float]

# Run in a process of its own, since the number of threads is read once.
_GOLDEN = """
import json, sys, time
from tercet.host import load
def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
with load(sys.argv[1] or None, backend="golden", draft=None) as model:
    ids = model.tokenizer.encode(sys.stdin.read())
    n, plain = min(512, model.context - 2), dict(temperature=0, repetition_penalty=1, stop_ids=[])
    best = lambda work: min(seconds(lambda: work(k)) for k in range(3))
    print(json.dumps({
        "decode, tok/s": 64 / best(lambda k: model.generate(ids[k:k + 1], max_new=64, **plain)),
        "prompt, tok/s": n / best(lambda k: model.generate(ids[k + 9:][:n], max_new=1, **plain)),
        "batch of 4, tok/s": 128 / best(
            lambda k: model.generate_batch([[x] for x in ids[k:k + 4]], max_new=32, **plain)
        ),
        "logits, tok/s": 128 / best(lambda k: model.logits(ids[k:k + 128])),
    }))
"""


def threads(count: int) -> dict[str, str]:
    return os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(count))


def output(words: list, given: str = "", env: dict[str, str] | None = None) -> str:
    done = subprocess.run(words, input=given, env=env, capture_output=True, text=True, check=False)
    return done.stdout if done.returncode == 0 else sys.exit(f"{words} failed:\n{done.stderr}")


def command(*words: str, given: str = "", cold: bool = False) -> Figures:
    """A `cold` one starts with nothing in the cache."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as typed:
        env = threads(1) | ({"TERCET_CACHE": cache} if cold else {})
        if not cold:
            output([*TERCET, *words], given, env)
        print(given, end="", file=typed, flush=True)
        typed.seek(0)
        start, quiet = time.perf_counter(), subprocess.DEVNULL
        process = subprocess.Popen(
            [*TERCET, *words], stdin=typed, stdout=quiet, stderr=quiet, env=env
        )
        _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit(f"tercet {' '.join(words)} failed")
    processor = used.ru_utime + used.ru_stime
    return {"seconds": seconds, "processor seconds": processor, "peak GB": used.ru_maxrss / 1e6}


def golden(model: str, count: int) -> Figures:
    return json.loads(
        output([sys.executable, "-P", "-c", _GOLDEN, model], TEXT[:9000], threads(count))
    )


def llama(program: str, gguf: str, count: int) -> Figures:
    words = [
        program,
        "-m",
        gguf,
        "-t",
        str(count),
        "-p",
        "512",
        "-n",
        "64",
        "-r",
        "3",
        "-o",
        "json",
    ]
    prompt, decode = (max(row["samples_ts"]) for row in json.loads(output(words)))
    return {"decode, tok/s": decode, "prompt, tok/s": prompt}


def rtl(*flags: str) -> Figures:
    """A pass that is in the cache gives the time that it took then."""
    output([*TERCET, "run", "--backend=golden", "--tokens=1"])  # compiles golden's kernels
    result = json.loads(
        output([*TERCET, "bench", *flags, "--context=128", "--passes=decode", "--json"])
    )
    return {"processor seconds a pass": result["phases"]["decode"]["seconds_per_pass"]}


def server(*model: str) -> Figures:
    words = [*TERCET, "serve", *model, "--listen=127.0.0.1:0", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=threads(1)) as process:
        assert process.stdout
        url = json.loads(process.stdout.readline())["url"]

        def complete(start: int, tokens: int) -> int:
            body = {"prompt": TEXT[start:][:100], "max_tokens": tokens, "seed": start}
            with urllib.request.urlopen(f"{url}/completions", json.dumps(body).encode()) as reply:
                return json.load(reply)["usage"]["completion_tokens"]

        def rate(starts: range, tokens: int) -> float:
            start = time.perf_counter()
            with ThreadPoolExecutor(len(starts)) as pool:
                made = sum(pool.map(partial(complete, tokens=tokens), starts))
            return made / (time.perf_counter() - start)

        try:
            complete(0, 2)
            return {
                "first token, seconds": 1 / rate(range(1000, 1001), 1),
                "one client, tok/s": rate(range(2000, 2001), 64),
                "eight clients, tok/s": rate(range(3000, 11000, 1000), 32),
            }
        finally:
            process.terminate()


def bitnet_2b() -> Figures:
    output([sys.executable, HERE.with_name("make_random_checkpoint.py"), "2b"])
    output([*TERCET, "compile", "2b", "--config=kv260", "-o", "2b.tercet"])
    flags = "--backend=golden", "--tokens=1,2,3", "--max-new=4", "--draft=none"
    return command("run", "2b.tercet", *flags)


def rows(args: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Figures]]]:
    for name, model in (("demo", []), ("smollm2", [SMOLLM2])):
        for count in (1, 2):
            yield f"python {name}, {count} threads", partial(golden, "".join(model), count)
        yield f"server {name}", partial(server, *model)
        yield (
            f"chat {name}, to the first token",
            partial(command, "chat", *model, "--max-new=1", given="Hi\n"),
        )
        for words in (
            ["run", "--backend=golden", "--prompt=Once", "--temperature=0"],
            ["info"],
            ["compile", "-o", f"{name}.tercet"],
            ["export"],
            ["eval", "--text=text.txt", "--windows=1"],
            ["estimate"],
            ["sweep", "--vary=tokens=1,2,4,8"],
            ["explore", "--board=ecpix5", "--set=tokens=4"],
        ):
            yield f"{words[0]} {name}", partial(command, *words, *model)
    for count in (1, 2) if args.llama_bench else ():
        yield (
            f"llama.cpp smollm2, {count} threads",
            partial(llama, args.llama_bench, args.gguf, count),
        )
    for words in (
        ["run", "--prompt=Once"],
        ["check"],
        ["verilog"],
        ["cosim", "matmul"],
        ["fuzz", "--cases=10"],
    ):
        yield f"{words[0]} on the RTL of tiny", partial(command, *words, "--config=tiny")
    yield "rtl smollm2 on ecpix5", partial(rtl, "--shape=smollm2-135m")
    if args.slow:
        compile_cold = partial(command, "compile", SMOLLM2, "-o", "slow.tercet", cold=True)
        yield (
            "rtl bitnet-0.7b on kv260",
            partial(rtl, "--shape=bitnet-0.7b", "--config=kv260", "--planes=5"),
        )
        yield "compile --fast", partial(compile_cold, "--fast")
        yield "compile --draft-head", partial(compile_cold, "--draft-head", "--draft-tokens=24576")
        yield "memory of bitnet-2b", bitnet_2b


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--slow", action="store_true", help="also the rows that take minutes")
    parser.add_argument("--llama-bench", type=os.path.abspath, metavar="PATH")
    parser.add_argument("--gguf", type=os.path.abspath, metavar="FILE", help="SmolLM2 at Q8_0")
    args = parser.parse_args()
    if bool(args.llama_bench) != bool(args.gguf):
        parser.error("--llama-bench and --gguf go together")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("text.txt").write_text(TEXT, "utf-8")
        for name, measure in rows(args):
            if any(word in name for word in args.words or [""]):
                figures = "; ".join(f"{key}: {value:.3g}" for key, value in measure().items())
                print(f"{name:36} {figures}", flush=True)


if __name__ == "__main__":
    main()
