"""The arguments of the commands that generate text, and what they mean."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..spec.config import MAX_PLANES, Config
from ..spec.sampling import MAX_ADDED_PENALTY, MAX_MARGIN, MAX_PENALTY, MIN_PENALTY
from ..support.limits import MAX_GRAMMAR_BYTES
from ..support.textfile import read_text
from . import paths
from .options import add_key_argument, add_template_argument, config_from
from .values import number, token_ids, variable, whole_number

if TYPE_CHECKING:
    from ..compiler.image import Image
    from ..host.options import Options
    from ..host.runner import Runner
    from ..model.weights import Model
    from ..spec.device import Device


def add_prompt_arguments(parser: argparse.ArgumentParser) -> None:
    """The prompt in its three forms, --chat, and the arguments of a conversation."""
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--prompt", metavar="TEXT", help="the text to continue")
    given.add_argument(
        "--prompt-file", type=Path, metavar="FILE", help="read it there; - is standard input"
    )
    given.add_argument("--tokens", type=token_ids, metavar="1,2,3", help="token ids, used as given")
    parser.add_argument("--chat", action="store_true", help="apply the model's chat template")
    add_conversation_arguments(parser)


def add_conversation_arguments(parser: argparse.ArgumentParser) -> None:
    """--system, --stop, the template and the answer's format. Read them with `answer_from`."""
    parser.add_argument("--system", metavar="TEXT", help="the system prompt of a conversation")
    parser.add_argument(
        "--stop",
        action="append",
        default=[],
        metavar="TEXT",
        help="end the text just before this string; may be repeated",
    )
    add_template_argument(parser)
    parser.add_argument(
        "--template-var",
        type=variable,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a variable of the chat template, such as enable_thinking=false; may be repeated",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--json-schema", type=Path, metavar="FILE", help="the answer is JSON that fits this schema"
    )
    form.add_argument("--regex", metavar="TEXT", help="the answer matches this regular expression")


def add_generation_arguments(parser: argparse.ArgumentParser, max_new: int = 64) -> None:
    """--max-new, sampling and drafts. Read them with `runner_from` and `generation_from`."""
    parser.add_argument(
        "--max-new",
        type=whole_number(0),
        default=max_new,
        metavar="N",
        help=f"at most this many new tokens (default: {max_new})",
    )
    sampling = parser.add_argument_group("sampling (default: the model's own, or else greedy)")
    sampling.add_argument(
        "--temperature",
        type=float,
        metavar="T",
        help="0 is greedy; --top-k, --top-p or --min-p alone imply 1",
    )
    sampling.add_argument(
        "--top-k", type=whole_number(0), metavar="K", help="keep the K likeliest tokens"
    )
    sampling.add_argument(
        "--top-p", type=float, metavar="P", help="keep the likeliest tokens that add up to P"
    )
    sampling.add_argument(
        "--min-p",
        type=float,
        metavar="P",
        help="keep tokens at least P times as likely as the best",
    )
    sampling.add_argument(
        "--repetition-penalty",
        type=number(MIN_PENALTY, MAX_PENALTY),
        metavar="X",
        help="above 1, tokens already in the text are less likely; try 1.2",
    )
    for name, when in (("presence", "if"), ("frequency", "for each time that")):
        sampling.add_argument(
            f"--{name}-penalty",
            type=number(-MAX_ADDED_PENALTY, MAX_ADDED_PENALTY),
            metavar="X",
            help=f"take X off a token's logit {when} it is in the answer",
        )
    sampling.add_argument(
        "--seed", type=whole_number(0, 2**32 - 1), default=0, metavar="N", help="(default: 0)"
    )
    sampling.add_argument(
        "--reveal",
        type=lambda text: "causal" if text.lower() == "causal" else number(0, 1)(text),
        metavar="P|causal",
        help="block diffusion reveals the tokens that are likelier than P, or those that pass a "
        "causal check (default: 0.85)",
    )
    add_draft_arguments(parser).add_argument(
        "--accept-within",
        type=number(0, MAX_MARGIN),
        default=0.0,
        metavar="X",
        help="lossy: also accept a guess that scores less than X below the sample (default: 0)",
    )


def add_draft_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    speculation = parser.add_argument_group("speculation")
    speculation.add_argument(
        "--draft",
        type=paths.DRAFT,
        default="auto",
        metavar="NAME|FILE.py:Class|MODEL",
        help="what proposes tokens: none, lookup, recycle, head, jacobi, skip, auto, a drafter of "
        "your own, or a second model (default: auto)",
    )
    speculation.add_argument(
        "--draft-nodes",
        type=whole_number(1),
        metavar="N",
        help="nodes of a tree, with its root (default: the configuration's tokens per pass)",
    )
    speculation.add_argument(
        "--draft-planes",
        type=whole_number(1, MAX_PLANES),
        metavar="N",
        help="trit planes of a draft model (default: as --planes)",
    )
    return speculation


def add_backend_arguments(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """--backend, --port and --key. Read them with `backend_name` and `backend_from`."""
    parser.add_argument(
        "--backend",
        choices=("rtl", "golden", "board"),
        default=default,
        help=f"(default: {default or 'board with --port, otherwise golden'})",
    )
    parser.add_argument(
        "--port", help="of a board: a serial device, udp://HOST, uio:NAME or xdma:N"
    )
    add_key_argument(parser)


def generation_from(args: argparse.Namespace) -> "Options":
    """Keyword arguments for `Runner.generate`."""
    return {
        "max_new": args.max_new,
        "temperature": args.temperature,
        "top_k": args.top_k,
        "top_p": args.top_p,
        "min_p": args.min_p,
        "repetition_penalty": args.repetition_penalty,
        "presence_penalty": args.presence_penalty,
        "frequency_penalty": args.frequency_penalty,
        "seed": args.seed,
        "accept_within": args.accept_within,
        "reveal": args.reveal,
    }


def answer_from(args: argparse.Namespace) -> "Options":
    """Those of the answer's format, which is checked now, before the long work."""
    from ..host.options import grammar_for
    from ..host.structured.vocabulary import check_grammar

    schema = args.json_schema and read_text(args.json_schema, MAX_GRAMMAR_BYTES)
    if grammar := grammar_for({"json_schema": schema, "regex": args.regex}):
        check_grammar(grammar)
    return {"grammar": grammar}


def backend_name(args: argparse.Namespace) -> str:
    from ..host.backends import check_backend

    name = args.backend or ("golden" if args.port is None else "board")
    check_backend(name, args.port, args.key)
    return name


@contextmanager
def backend_from(
    args: argparse.Namespace, config: Config
) -> Iterator[tuple[Config, "str | Device"]]:
    """The last two arguments of `runner_from`. A board is opened, to learn its configuration."""
    from ..host.backends import open_device

    if (name := backend_name(args)) != "board":
        yield config, name
        return
    with closing(open_device(name, config, args.port, args.key)) as device:
        yield config_from(args, device.config), device


def runner_from(
    args: argparse.Namespace,
    model: "Model | Image",
    config: Config,
    backend: "str | Device",
    *,
    talking: bool = False,
) -> "Runner":
    """The model on a device, with the drafter that the flags ask for.

    Who is `talking` to the golden model wants a quick answer, not the passes that a core would run.
    """
    from ..host import load
    from ..host.drafting.auto import Auto
    from ..host.drafting.cost import GOLDEN_COST
    from ..host.options import sampler_for

    if "temperature" in args:
        sampler_for(config, generation_from(args))  # refuses bad values before the long work
    for_golden = talking and (backend, args.draft) == ("golden", "auto")
    return load(
        model,
        backend=backend,
        config=config,
        planes=args.planes,
        draft=Auto(GOLDEN_COST) if for_golden else args.draft,
        draft_nodes=args.draft_nodes,
        draft_planes=args.draft_planes,
        attend_within=args.attend_within,
    )
