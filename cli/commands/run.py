"""`tercet run`: generate text."""

import argparse
import sys
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from ...spec.config import Config
from ...support.errors import InputError
from ...support.files import replace_atomically
from ...support.limits import MAX_PROMPT_BYTES
from ...support.textfile import read_standard_input, read_text
from .. import generating, options, paths, waves
from ..streams import print_exactly

if TYPE_CHECKING:
    from ...compiler.image import Image
    from ...host import Generation
    from ...model.weights import Model
    from ...spec.device import Device

HELP = "generate text"

_STOPS = {
    "eos": "a stop id or the end of its format",
    "stop": "a stop string",
    "length": "--max-new",
    "context": "the end of the context",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    generating.add_prompt_arguments(parser)
    generating.add_generation_arguments(parser)
    generating.add_backend_arguments(parser, "rtl")
    parser.add_argument(
        "--logits",
        type=paths.Output(),
        metavar="FILE.npy",
        help="save a float32 row for each prompt token and each new token but the last",
    )
    waves.add_arguments(parser)


def run(args: argparse.Namespace) -> dict:
    import numpy as np

    from ...perf.figures import basis_of, generation_figures

    if generating.backend_name(args) != "rtl":  # this refuses bad flags before the model is read
        options.refuse(args, ["waves"], "Only --backend rtl has waveforms")
    model, config = options.model_from(args, golden=generating.backend_name(args) == "golden")
    with generating.backend_from(args, config) as (config, backend), ExitStack() as stack:
        if choice := waves.chosen(args, lambda: options.executable_from(args, model, config)):
            backend = _traced(args, choice, config, stack)
        generation = generate(args, model, config, backend, keep_logits=args.logits is not None)
    if generation.logits is not None:
        with replace_atomically(args.logits) as file:
            np.save(file, generation.logits)

    result = generation_figures(generation, config) | basis_of(backend)
    if not args.json:
        _print_figures(result, config)
    return result


def _traced(
    args: argparse.Namespace, choice: waves.Choice, config: Config, stack: ExitStack
) -> "Device":
    from ...sim.designs import core_verilog
    from ...sim.device import SimulatedCore
    from ...sim.waves import Tracer

    core = stack.enter_context(closing(SimulatedCore(config)))
    return stack.enter_context(
        waves.traced(args, choice, core, Tracer(config, core_verilog(config)))
    )


def generate(
    args: argparse.Namespace,
    model: "Model | Image",
    config: Config,
    backend: "str | Device",
    keep_logits: bool = False,
) -> "Generation":
    """Do what the prompt and generation flags say. Without --json, print the text as it comes."""
    from ...host.options import stop_strings
    from ...host.prompts import PromptReader

    text, stops = _prompt_text(args), stop_strings(args.stop)
    if text is None and args.tokens is None:
        raise InputError(
            "There is no prompt. Give one with --prompt TEXT, --prompt-file FILE or --tokens 1,2,3."
        )
    if text is None:
        options.refuse(args, ["chat_template", "template_var"], "Token ids are used as given")
    chat = bool(args.chat or args.chat_template or args.template_var) or args.system is not None
    settings = generating.generation_from(args) | generating.answer_from(args)
    reader = PromptReader(model, config.max_context)
    prompt = reader.read(
        args.tokens if text is None else text, chat, args.system, dict(args.template_var)
    )
    # An answer stands alone, but a continuation reads best after its prompt.
    unprinted = [] if chat or text is None or settings.get("grammar") else [text]

    def show(text: str) -> None:
        if not args.json:
            print_exactly("".join([*unprinted, text]))
            unprinted.clear()

    with generating.runner_from(args, model, config, backend) as runner:
        settings.update({"keep_logits": keep_logits, "stop": stops})
        generation = runner.generate(prompt, on_text=show, **settings)
    show("\n" if reader.has_tokenizer else ",".join(map(str, generation.tokens)) + "\n")
    return generation


def _prompt_text(args: argparse.Namespace) -> str | None:
    if args.prompt_file is None:
        return args.prompt
    if str(args.prompt_file) == "-":
        text = "".join(read_standard_input(MAX_PROMPT_BYTES))
    else:
        text = read_text(args.prompt_file, MAX_PROMPT_BYTES)
    return text.removesuffix("\n")  # editors and `echo` add one


def _print_figures(result: dict, config: Config) -> None:
    count, passes, source = len(result["tokens"]), result["passes"], result.get("basis")
    lines = ["", f"{count} new token{'s' * (count != 1)}, ended by {_STOPS[result['stop']]}"]
    if passes:
        lines[-1] += f"; {(count - 1) / passes:.2f} tokens a pass"
        lines.append(
            f"wall time of decoding: {result['seconds']:,.2f} s, of which "
            f"{result['host_seconds']:,.2f} s between passes"
        )
    if cycles := result.get("prefill_cycles"):
        milliseconds = cycles / config.clock_mhz / 1e3
        lines.append(f"prefill ({source}): {cycles:,} cycles, {milliseconds:,.1f} ms")
    if "cycles_per_token" in result:
        lines.append(
            f"decode ({source}): {result['cycles_per_token']:,.0f} cycles a token, "
            f"{result['tokens_per_second']:,.1f} tok/s at {config.clock_mhz:g} MHz, "
            f"{result['utilisation']:.0%} memory utilisation"
        )
    print(*lines, sep="\n", file=sys.stderr)
