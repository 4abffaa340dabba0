"""A model that is loaded on a device, and what it generates."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self, Unpack

from ..compiler.image import Image
from ..compiler.memory_plan import Footprint, MemoryPlan, plan_memory
from ..spec.config import Config, round_up
from ..spec.layout import ALIGNMENT
from ..spec.model import Floats
from ..spec.registers import CORE_REVISION, IDENTITY
from ..support.errors import InputError, TercetError
from ..support.progress import progress_bar
from .device import Device
from .drafting.method import Method
from .drafting.model import DraftModel
from .driver import NO_PENALTY, PENALTY_REVISION, PROPOSE_REVISION, CoreDriver
from .generation import Loop
from .histories import Histories
from .job import Generation, Job
from .options import JobMaker, Options
from .resident import Cache, PassRecord, Resident
from .text.prompts import Prompt
from .text.tokenizer import Tokenizer


class Stream:
    """The text of one prompt's continuation. The device runs only while more is asked for."""

    def __init__(self, job: Job, pieces: Iterator[tuple[int, str]]) -> None:
        self.job, self._pieces = job, pieces

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)[1]

    @property
    def generation(self) -> Generation | None:
        """None until the last token has been made."""
        return self.job.generation() if self.job.done else None


class Runner:
    """Made by `load`. It keeps its KV caches and its drafter's state from call to call."""

    def __init__(
        self,
        device: Device,
        image: Image,
        draft: Method | Image | None,
        draft_nodes: int,
        owns_device: bool,
    ) -> None:
        self._owns_device, self._closed = owns_device, False
        self._draft_nodes = draft_nodes
        self._plan = plan = plan_for(device.config, image, draft, device.max_nodes)
        self.jobs = JobMaker(image, device.config, plan.context, _penalty_obstacle(device, plan))
        vocab = image.architecture.vocab
        histories = None if plan.histories is None else Histories(device, plan.histories, vocab)
        self._caches: list[Cache] = []
        self._loop: Loop | None = None

        def place(image: Image, base: int, log: list[PassRecord], is_draft: bool) -> Resident:
            device.upload(base, image.memory)
            levels = 0 if _revision(device) < PROPOSE_REVISION else image.levels
            return Resident(device, image, base, plan, log, is_draft, histories, levels)

        self._model = place(image, plan.base, [], is_draft=False)
        if isinstance(draft, Method) and len(draft.appendix):
            device.upload(plan.base + self._model.appendix, draft.appendix)
        self._drafter = (
            DraftModel(place(draft, plan.draft_base, self._model.log, is_draft=True), plan)
            if isinstance(draft, Image)
            else draft
        )

    @property
    def config(self) -> Config:
        return self._model.device.config

    @property
    def context(self) -> int:
        """The most tokens of a sequence: the least of the model's, the core's and the memory's."""
        return self._plan.context

    @property
    def tokenizer(self) -> Tokenizer:
        return self.jobs.reader.tokenizer

    def generate(
        self,
        prompt: Prompt,
        *,
        on_text: Callable[[str], object] | None = None,
        **options: Unpack[Options],
    ) -> Generation:
        """Continue a text, token ids or a conversation. `on_text` gets the text as it comes."""
        listener = None if on_text is None else lambda index, text: on_text(text)
        return self.generate_batch([prompt], on_text=listener, **options)[0]

    def generate_batch(
        self,
        prompts: Sequence[Prompt],
        *,
        on_text: Callable[[int, str], object] | None = None,
        **options: Unpack[Options],
    ) -> list[Generation]:
        """Continue several prompts in shared passes. Prompt i is sampled with `seed + i`."""
        if isinstance(prompts, str):
            raise InputError("generate_batch takes a list of prompts. For one, call generate.")
        jobs = self.jobs.make(prompts, options)
        for index, text in self._pieces(self._loop_for(jobs), jobs):
            if on_text:
                on_text(index, text)
        return [job.generation() for job in jobs]

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """As `generate`, but an iterator over the text."""
        jobs = self.jobs.make([prompt], options)
        return Stream(jobs[0], self._pieces(self._loop_for(jobs), jobs))

    def logits(self, prompt: Prompt, *, chat: bool = False) -> Floats:
        """[token, vocabulary]: row i scores the token that follows token i of the prompt."""
        logits = self.generate(prompt, chat=chat, max_new=0, keep_logits=True).logits
        assert logits is not None
        return logits

    def replace_drafter(self, drafter: Method) -> None:
        """With a new one of the same kind, so that the next prompt starts cold."""
        self._drafter = drafter

    def check_device(self) -> None:
        """Raises if the device has been lost, reset or taken since the model was put there."""
        if isinstance(device := self._model.device, CoreDriver):
            device.bus.read_registers(IDENTITY, 1)

    def close(self) -> None:
        """Release the device, unless it was the caller who opened it."""
        if self._owns_device and not self._closed:
            self._model.device.close()
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def open_loop(self, lanes: int, positions: int) -> Loop:
        """A loop with up to `lanes` caches of `positions`. It takes the device from the last one.

        Caches that lie where they lay then keep their tokens.
        """
        self._check_open()
        lanes = 1 if isinstance(self._drafter, DraftModel) else min(lanes, self.config.tokens)
        addresses = self._plan.caches(self.context)
        if len(addresses) < lanes:
            addresses = self._plan.caches(min(positions, self.context))
        held = {cache.address: cache.tokens for cache in self._caches}
        self._caches = [Cache(x, held.get(x, []), n) for n, x in enumerate(addresses[:lanes])]
        self._loop = Loop(self._model, self._plan, self._caches, self._drafter, self._draft_nodes)
        return self._loop

    def _loop_for(self, jobs: Sequence[Job]) -> Loop:
        loop = self.open_loop(max(len(jobs), 1), max((x.max_length for x in jobs), default=1))
        loop.add(jobs)
        return loop

    def _pieces(self, loop: Loop, jobs: Sequence[Job]) -> Iterator[tuple[int, str]]:
        """Runs the loop to its end, and gives each piece of text after its job's index."""
        indices = {job: index for index, job in enumerate(jobs)}
        while loop.busy:
            self._check_open()
            if loop is not self._loop:
                raise TercetError(
                    "A later call has taken the model's caches, so this text cannot go on. Finish "
                    "one stream before the next call, or use generate_batch."
                )
            if backlog := loop.backlog:
                with progress_bar("Prompt", backlog, "tokens") as bar:
                    while loop.backlog:
                        bar.update(loop.prefill())
                continue
            running = [lane.job for lane in loop.lanes.running]
            loop.decode()
            for job in running:
                yield from ((indices[job], text) for text in job.transcript.take())

    def _check_open(self) -> None:
        if self._closed:
            raise TercetError("This model has been closed. Load it again.")


def _revision(device: Device) -> int:
    return getattr(device, "revision", CORE_REVISION)


def _penalty_obstacle(device: Device, plan: MemoryPlan) -> str | None:
    if _revision(device) < PENALTY_REVISION:
        return NO_PENALTY
    if plan.histories is None:
        return (
            "The model and its KV cache leave no memory for the repetition penalty's table. "
            "Set the penalty to 1, or use fewer --planes or --value-bits 4."
        )
    return None


def plan_for(config: Config, image: Image, draft: object, max_nodes: int = 0) -> MemoryPlan:
    second = Footprint.of(draft) if isinstance(draft, Image) else None
    appendix = len(draft.appendix) if isinstance(draft, Method) else 0
    size = round_up(len(image.memory), ALIGNMENT) + appendix
    return plan_memory(config, Footprint.of(image)._replace(size=size), second, max_nodes)
