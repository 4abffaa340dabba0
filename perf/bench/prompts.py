"""Running a set of prompts on a device, and pricing its passes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ...compiler.lowering.cycles import CycleModel
from ...compiler.lowering.executable import Executable, lower
from ...host.drafting.cost import LinkSeconds, bare_pass
from ...host.options import Options
from ...host.runner import Runner
from ...host.scheduling.job import Generation
from ...host.scheduling.loaded_model import PassRecord
from ...model.text.prompt_file import BenchPrompt
from ...support.errors import InputError
from ...support.progress import notice, progress_bar
from .speculation import CostTable, DraftScore, Prices, score


class Gains(NamedTuple):
    overall: DraftScore
    categories: dict[str, DraftScore]
    cycles: CostTable


def answer_prompts(
    runner: Runner,
    prompts: Sequence[BenchPrompt],
    chat: bool,
    options: Options,
    cold: bool = False,
) -> list[Generation]:
    """One prompt at a time, so that every pass has all its nodes for drafts.

    With `cold`, each gets a new drafter.
    """
    tokenizer = runner.tokenizer
    room = max(runner.context - options.get("max_new", 0), runner.context // 2)
    encoded, too_long = [], []
    for place, _, text in prompts:
        try:
            message = {"role": "user", "content": text}
            tokens = tokenizer.chat([message]) if chat else tokenizer.encode(text)
        except InputError as error:
            raise InputError(f"the prompt at {place}: {error}") from None
        encoded.append(tokens[-room:])
        too_long += [place] * (len(tokens) > room)
    if too_long:
        notice(
            f"to leave room in the context of {runner.context:,}, only the last {room:,} tokens "
            f"are used of {len(too_long)} of the prompts, the first on {too_long[0]}"
        )
    generations = []
    with progress_bar("Prompts", len(prompts), "prompts") as bar:
        for tokens in encoded:
            if cold:
                runner.reset_drafter()
            generations.append(runner.generate(tokens, **options))
            bar.update()
    return generations


def price_answers(
    prompts: Sequence[BenchPrompt],
    generations: Sequence[Generation],
    runner: Runner,
    simulated: bool,
    link: LinkSeconds,
) -> Gains:
    """A pass's cycles come from the RTL if `simulated`, otherwise from a formula."""
    records = [record for generation in generations for record in generation.decode]
    cycles = _costs(runner.executable, [x for x in records if not x.draft], simulated)
    if cycles is None:
        raise InputError("No prompt got beyond its first new token. Raise --max-new.")
    config, draft = runner.config, runner.factory.executable if runner.factory else None
    draft_cycles = _costs(draft, [x for x in records if x.draft], simulated) if draft else None
    linked = cache(lambda nodes, levels: link(bare_pass(nodes, levels)))
    plain, image = cycles, runner.executable.image
    if image.levels:  # a head makes every pass a little longer
        single = [replace(x, nodes=1, levels=0) for x in records if not x.draft]
        plain = _costs(lower(image.without_head(), config), single, simulated) or cycles
    prices = Prices(cycles, plain, draft_cycles, config.clock_mhz * 1e6, linked)
    groups: dict[str, list[Generation]] = {}
    for prompt, generation in zip(prompts, generations, strict=True):
        groups.setdefault(prompt.category, []).append(generation)
    categories = {name: score(group, prices) for name, group in groups.items()}
    return Gains(score(generations, prices), categories, cycles)


def _costs(model: Executable, records: Sequence[PassRecord], simulated: bool) -> CostTable | None:
    if not records:
        return None
    if not simulated:
        return CostTable(CycleModel(model).cycles, records, model.config)
    from .passes import PassBench  # slow to load

    with PassBench(model) as bench:
        return CostTable(lambda work: bench.measure(work).cycles, records, model.config)
