"""The passes that benchmarks simulate and estimates price."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...spec.config import SEGMENT, Config
from ...spec.sampling import HISTORY
from ...support.errors import InputError
from .memory_plan import MemoryPlan

PHASES = {
    "decode": "one token",
    "verify": "a full tree, with every level of a draft head",
    "batch": "one token for each sequence",
    "prefill": "a prompt, to its first new token",
}
_PRICED_PASSES = 128


@dataclass(frozen=True)
class Workload:
    """One pass. Every sequence has `context` positions in its cache, and `nodes` new tokens."""

    context: int
    nodes: int = 1
    sequences: int = 1
    prompt: bool = False  # the nodes are a chain of known tokens; otherwise a tree of guesses
    head: bool = True
    penalised: bool = False  # the head also reads the table of the repetition penalty
    masked: bool = False  # and a mask for each node
    levels: int = 0  # of a draft head

    @property
    def tokens(self) -> int:
        return self.nodes * self.sequences

    @property
    def table_bytes(self) -> float:
        """That the verifier reads for each token of the vocabulary."""
        return HISTORY.itemsize * self.penalised + self.tokens * self.masked / 8

    @property
    def positions(self) -> int:
        """Slots of each cache that the pass reads."""
        return self.context + self.nodes

    @property
    def parents(self) -> list[int]:
        """Of nodes 1 and up: a binary tree, except across a segment boundary, where none can be."""
        chain = self.prompt or self.context // SEGMENT != (self.positions - 1) // SEGMENT
        return [node - 1 if chain else (node - 1) // 2 for node in range(1, self.nodes)]

    @property
    def accepted(self) -> list[int]:
        """The path to the last node, so that a tree pays for moving its keys and values."""
        path, parents = [self.nodes - 1], self.parents
        while path[-1]:
            path.append(parents[path[-1] - 1])
        return path[::-1]

    @property
    def replayed(self) -> list[int]:
        """The guesses that a state has yet to see, if the last pass was like this one."""
        return [] if self.prompt else self.accepted[1:]

    def check(self, config: Config, longest: int) -> None:
        if self.tokens > config.tokens:
            raise InputError(
                f"a pass of {self.tokens} tokens is beyond tokens = {config.tokens}; use fewer "
                "sequences or nodes, or raise it with --set tokens=N"
            )
        if self.positions > longest:
            raise InputError(
                f"a pass would reach {self.positions:,} positions, but the model, max_context and "
                f"memory_bytes allow {longest:,}; use a shorter context or prompt"
            )

    def check_room(self, config: Config, plan: MemoryPlan) -> None:
        self.check(config, plan.context)
        room = len(plan.caches(self.positions))
        if (room := min(room, len(plan.states) // 2 or room)) < self.sequences:
            raise InputError(
                f"memory holds {room} caches of {self.positions:,} positions, not "
                f"{self.sequences}; use fewer sequences or a shorter context"
            )


def prefill(length: int, config: Config) -> Iterator[Workload]:
    """A prompt's passes as generation runs them: only the last has the head."""
    for start in range(0, length, config.tokens):
        nodes = min(config.tokens, length - start)
        yield Workload(start, nodes, prompt=True, head=start + nodes == length)


def thinned(passes: Sequence[Workload]) -> list[tuple[Workload, int]]:
    """Passes, each with how many it stands for. A prompt's cost nearly rises in a straight line."""
    if len(passes) <= _PRICED_PASSES:
        return [(work, 1) for work in passes]
    stride, body = len(passes) // _PRICED_PASSES * 2 + 1, passes[:-1]
    runs = (body[start : start + stride] for start in range(0, len(body), stride))
    return [*((run[len(run) // 2], len(run)) for run in runs), (passes[-1], 1)]


def phases(
    config: Config,
    context: int | None,
    prompt_tokens: int = 0,
    sequences: int = 1,
    levels: int = 0,
    tree: int | None = None,
) -> dict[str, list[Workload]]:
    """The passes behind each figure that these settings ask for, by the names in PHASES."""
    chosen: dict[str, list[Workload]] = {}
    if context is not None:
        chosen |= {
            "decode": [Workload(context)],
            "verify": [Workload(context, tree or config.tokens, levels=levels)],
        }
        if sequences > 1:
            chosen["batch"] = [Workload(context, sequences=sequences)]
    if prompt_tokens:
        chosen["prefill"] = list(prefill(prompt_tokens, config))
    return chosen
