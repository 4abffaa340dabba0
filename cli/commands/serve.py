"""`tercet serve`: OpenAI's API over HTTP."""

import argparse
import ipaddress
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ...support.errors import InputError
from ...support.limits import MAX_REQUESTS
from ...support.process import announce
from ...support.progress import notice
from .. import generating, options
from ..streams import print_json
from ..values import whole_number

if TYPE_CHECKING:
    from ...host.runner import Runner
    from ...host.server.guard import Access

HELP = "serve a model with OpenAI's API, until interrupted"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    options.add_template_argument(parser)
    generating.add_backend_arguments(parser)
    generating.add_draft_arguments(parser)
    server = parser.add_argument_group("server")
    server.add_argument(
        "--listen",
        type=_address,
        default="127.0.0.1:8000",
        metavar="HOST:PORT",
        help="port 0 takes any that is free (default: 127.0.0.1:8000)",
    )
    server.add_argument(
        "--api-key", metavar="KEY", help="demand this key (default: $TERCET_API_KEY, if it is set)"
    )
    server.add_argument(
        "--allow-host",
        type=_host,
        action="append",
        default=[],
        metavar="NAME",
        help="another name that clients may call this machine by; may be repeated",
    )
    server.add_argument(
        "--allow-origin",
        type=_origin,
        action="append",
        default=[],
        metavar="URL",
        help="a site whose pages may call the server; may be repeated",
    )
    server.add_argument("--model-name", metavar="NAME", help="what clients call the model")
    server.add_argument(
        "--max-requests",
        type=whole_number(1, MAX_REQUESTS),
        default=MAX_REQUESTS,
        metavar="N",
        help=f"running or waiting; any more get 429 (default: {MAX_REQUESTS})",
    )


def run(args: argparse.Namespace) -> dict:
    from ...host.conversation import ready_to_talk
    from ...host.server.app import Service, make_app
    from ...host.server.engine import Engine
    from ...host.server.listening import answering, listen, url_of
    from ...model.text.tokenizer import Tokenizer

    backend, access, result = generating.backend_name(args), _access(args), {}
    with listen(*args.listen) as listener, ExitStack() as stack:
        if (
            access.api_key is None
            and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        ):
            notice("anyone who can reach this machine can use the model. Add --api-key.")
        model, config = options.model_from(args, golden=backend == "golden")
        Tokenizer(model.text)  # refuses a model that has none
        model, chat_stops = ready_to_talk(model)

        @contextmanager
        def connect() -> Iterator["Runner"]:
            with generating.backend_from(args, config) as where:
                with generating.runner_from(args, model, *where, talking=True) as runner:
                    yield runner

        engine = Engine(connect)
        names = [name for name in (args.model_name, model.name, args.model) if name]
        service = Service(
            engine=engine, names=names, chat_stops=chat_stops, max_requests=args.max_requests
        )

        def open_doors(runner: "Runner") -> None:
            stack.enter_context(answering(make_app(service, access), listener))
            lanes = engine.figures["lanes"]
            result.update(url=url_of(listener), model=names[0], lanes=lanes, context=runner.context)
            announce(
                f"Serving {names[0]} on {backend}, with {lanes} lane{'s' * (lanes != 1)} of "
                f"{runner.context:,} tokens. Stop it with Ctrl-C."
            )
            if args.json:
                print_json(result)
            else:
                print(result["url"], flush=True)

        try:
            engine.run(open_doors)
        except KeyboardInterrupt:
            if not result:
                raise
    return result


def _access(args: argparse.Namespace) -> "Access":
    from ...host.server.guard import Access

    key = os.environ.get("TERCET_API_KEY") if args.api_key is None else args.api_key
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise InputError(
            "The API key is empty, or has a space or a character beyond ASCII. Give another with "
            "--api-key or TERCET_API_KEY."
        )
    hosts = (args.listen[0].lower(), *args.allow_host)
    return Access(api_key=key, hosts=hosts, origins=tuple(args.allow_origin))


def _address(text: str) -> tuple[str, int]:
    """A port alone is on the loopback address."""
    match = re.fullmatch(r"(?:http://)?(?:(?:\[(.+)\]|([^:/\s]*)):)?([0-9]{1,5})/?", text.strip())
    if not match or int(match[3]) > 65_535:
        raise argparse.ArgumentTypeError(f"'{text:.40}' is not an address such as 127.0.0.1:8000")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def _host(text: str) -> str:
    """Any port may go with a name."""
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]+)?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"'{text:.40}' is not a name such as board.local")
    return match[1] or match[2]


def _origin(text: str) -> str:
    match = re.fullmatch(r"([a-z][a-z0-9+.-]*://[^/*\s]+)/?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(
            f"'{text:.40}' is not a site such as http://localhost:3000"
        )
    return match[1]
