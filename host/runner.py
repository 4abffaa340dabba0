"""A model that is loaded on a device, and what it generates."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self, Unpack

from ..compiler.lowering.executable import FEWEST_STATES, Executable
from ..compiler.lowering.memory_plan import MOST_STATES, MemoryPlan, plan_memory
from ..model.text.tokenizer import Tokenizer
from ..spec.config import Config
from ..spec.device import Device
from ..spec.numbers import Floats
from ..support.errors import InputError, TercetError
from ..support.progress import progress_bar
from .drafting.factory import DrafterFactory
from .options import JobMaker, Options
from .prompts import Prompt
from .scheduling.diffusion import BlockScheduler
from .scheduling.job import Generation, Job
from .scheduling.loaded_model import KvCache, LoadedModel
from .scheduling.scheduler import Scheduler
from .scheduling.states import States
from .scheduling.tables import Tables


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
        model: Executable,
        make_factory: Callable[[], DrafterFactory | None],
        draft_nodes: int,
        owns_device: bool,
    ) -> None:
        self._owns_device, self._closed, self._draft_nodes = owns_device, False, draft_nodes
        self._make_factory, self.factory, self.executable = make_factory, make_factory(), model
        self._plan = plan = plan_for(model, self.factory, device.max_nodes)
        self.jobs = JobMaker(model.image, device.config, plan)
        tables = Tables(device, plan)
        log = []
        self._caches: list[KvCache] = []
        self._scheduler: Scheduler | None = None

        def place(executable: Executable, base: int) -> LoadedModel:
            executable.upload(device, base)
            return LoadedModel(device, executable, base, plan, log, executable is not model, tables)

        self._model, second = place(model, plan.base), _second_of(self.factory)
        self._second = place(second, plan.draft_base) if second else None
        if self.factory and len(self.factory.appendix):
            device.upload(plan.base + model.size, self.factory.appendix)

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
        for index, text in self._pieces(self._scheduler_for(jobs), jobs):
            if on_text:
                on_text(index, text)
        return [job.generation() for job in jobs]

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """As `generate`, but an iterator over the text."""
        jobs = self.jobs.make([prompt], options)
        return Stream(jobs[0], self._pieces(self._scheduler_for(jobs), jobs))

    def logits(self, prompt: Prompt, *, chat: bool = False) -> Floats:
        """[token, vocabulary]: row i scores the token that follows token i of the prompt."""
        logits = self.generate(prompt, chat=chat, max_new=0, keep_logits=True).logits
        assert logits is not None
        return logits

    def reset_drafter(self) -> None:
        """So that the next prompt starts cold."""
        self.factory = self._make_factory()

    def check_device(self) -> None:
        self._model.device.check()

    def close(self) -> None:
        """Release the device, unless it was the caller who opened it."""
        if self._owns_device and not self._closed:
            self._model.device.close()
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def open_scheduler(self, slots: int, positions: int) -> Scheduler:
        """With up to `slots` caches of `positions`. It takes the device from the last one.

        Caches that lie where they lay then keep their tokens.
        """
        self._check_open()
        block = self.executable.image.architecture.block_size or 1
        slots = 1 if self._second else min(slots, self.config.tokens // block)
        states = self._plan.states
        slots = min(slots, len(states) // FEWEST_STATES or slots)
        addresses = self._plan.caches(self.context)
        if len(addresses) < slots:
            addresses = self._plan.caches(min(positions, self.context))
        each = min(len(states) // slots, MOST_STATES)
        held = {(x.address, x.states and x.states.addresses): x for x in self._caches}
        self._caches = []
        for index, address in enumerate(addresses[:slots]):
            own = states[index * each :][:each] or None
            old = held.get((address, own)) or KvCache(address, states=States(own) if own else None)
            self._caches.append(KvCache(address, old.tokens, index, states=old.states, block=block))
        self._scheduler = (BlockScheduler if block > 1 else Scheduler)(
            self._model, self._second, self._caches, self.factory, self._draft_nodes
        )
        return self._scheduler

    def _scheduler_for(self, jobs: Sequence[Job]) -> Scheduler:
        scheduler = self.open_scheduler(
            max(len(jobs), 1), max((x.max_length for x in jobs), default=1)
        )
        scheduler.add(jobs)
        return scheduler

    def _pieces(self, scheduler: Scheduler, jobs: Sequence[Job]) -> Iterator[tuple[int, str]]:
        """Runs the scheduler to its end, and gives each piece of text after its job's index."""
        indices = {job: index for index, job in enumerate(jobs)}
        while True:
            for job in [*scheduler.take_finished(), *(x.job for x in scheduler.slots.running)]:
                yield from ((indices[job], text) for text in job.transcript.take())
            if not scheduler.busy:
                return
            self._check_open()
            if scheduler is not self._scheduler:
                raise TercetError(
                    "A later call has taken the model's caches, so this text cannot go on. Finish "
                    "one stream before the next call, or use generate_batch."
                )
            if backlog := scheduler.backlog:
                with progress_bar("Prompt", backlog, "tokens") as bar:
                    while scheduler.backlog:
                        bar.update(scheduler.prefill())
            else:
                scheduler.decode()

    def _check_open(self) -> None:
        if self._closed:
            raise TercetError("This model has been closed. Load it again.")


def _second_of(factory: DrafterFactory | None) -> Executable | None:
    return factory.executable if factory and factory.is_second else None


def plan_for(model: Executable, factory: DrafterFactory | None, max_nodes: int = 0) -> MemoryPlan:
    return plan_memory(
        model, _second_of(factory), len(factory.appendix) if factory else 0, max_nodes
    )
