"""Running a set of prompts on a device, and pricing its passes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ..compiler.cycles import CycleModel
from ..compiler.image import Image
from ..compiler.outline import Outline
from ..host.drafting.cost import LinkSeconds, bare_pass
from ..host.drafting.method import Method
from ..host.drafting.skip import skipping_image
from ..host.job import Generation
from ..host.options import Options
from ..host.resident import PassRecord
from ..host.runner import Runner
from ..spec.config import Config
from ..support.errors import InputError
from ..support.progress import notice, progress_bar
from .prompt_file import BenchPrompt
from .speculation import CostTable, Prices, Score, score


class Gains(NamedTuple):
    overall: Score
    categories: dict[str, Score]
    cycles: CostTable


def answer_prompts(
    runner: Runner,
    prompts: Sequence[BenchPrompt],
    chat: bool,
    options: Options,
    cold: Callable[[], Method | None] | None = None,
) -> list[Generation]:
    """One prompt at a time, so that every pass has all its nodes for drafts.

    `cold` makes a new drafter for each.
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
            if cold and (drafter := cold()):
                runner.replace_drafter(drafter)
            generations.append(runner.generate(tokens, **options))
            bar.update()
    return generations


def price_answers(
    prompts: Sequence[BenchPrompt],
    generations: Sequence[Generation],
    image: Image,
    draft: Image | None,
    config: Config,
    simulated: bool,
    link: LinkSeconds | None = None,
) -> Gains:
    """A pass's cycles come from the RTL if `simulated`, otherwise from a formula.

    Draft passes without a `draft` model are the model's own, with layers skipped.
    """
    records = [record for generation in generations for record in generation.decode]
    cycles = _costs(image, config, [x for x in records if not x.draft], simulated)
    if cycles is None:
        raise InputError("No prompt got beyond its first new token. Raise --max-new.")
    drafted = [x for x in records if x.draft]
    if drafted and not draft:
        draft, memory = skipping_image(image), image.memory.copy()
        memory[: len(draft.memory)] = draft.memory
        draft = replace(draft, memory=memory)
    draft_cycles = _costs(draft, config, drafted, simulated) if draft else None
    linked = cache(lambda nodes, levels: link(bare_pass(nodes, levels)) if link else 0.0)
    prices = Prices(cycles, draft_cycles, config.clock_mhz * 1e6, linked)
    groups: dict[str, list[Generation]] = {}
    for prompt, generation in zip(prompts, generations, strict=True):
        groups.setdefault(prompt.category, []).append(generation)
    categories = {name: score(group, prices) for name, group in groups.items()}
    return Gains(score(generations, prices), categories, cycles)


def _costs(
    image: Image, config: Config, records: Sequence[PassRecord], simulated: bool
) -> CostTable | None:
    if not records:
        return None
    if not simulated:
        return CostTable(
            CycleModel(Outline.of_image(image, config), config).cycles, records, config
        )
    from .bench import Bench  # slow to load

    with Bench(image, config) as bench:
        return CostTable(lambda work: bench.measure(work).cycles, records, config)
