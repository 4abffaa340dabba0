"""What one more node, or one more level of a draft head, costs."""

from collections.abc import Callable
from typing import NamedTuple

from ...compiler.lowering.cycles import CycleModel
from ...compiler.lowering.executable import Executable
from ...compiler.lowering.workload import Workload
from ...spec.passes import Node, Pass

# The time that a board's link adds to a pass, in seconds.
LinkSeconds = Callable[[Pass], float]
# Of a server's processor: for a pass, and for each of its nodes.
_HOST_SECONDS, _HOST_SECONDS_A_NODE = 60e-6, 6e-6


class PassCost(NamedTuple):
    """In any one unit. The cost of a tree is taken to grow evenly with the context."""

    trees: tuple[float, ...]  # with the root alone, and with each further node
    per_position: tuple[float, ...]
    level: float

    def at(self, context: int) -> list[float]:
        return [x + context * y for x, y in zip(self.trees, self.per_position, strict=True)]


def growing_by(node: float, level: float = 0) -> PassCost:
    return PassCost(tuple(1 + node * n for n in range(16)), (0,) * 16, level)


# The processor time of SmolLM2 on the golden model, for a user who waits for that itself.
GOLDEN_COST = growing_by(0.13, 0.04)


def core_cost(executable: Executable, link: LinkSeconds) -> PassCost:
    """In seconds. It is all by formula, so that golden and the RTL draft the same trees."""
    image, config = executable.image, executable.config
    model, sizes = CycleModel(executable), range(1, config.tokens + 1)

    def seconds(context: int, nodes: int, levels: int = 0) -> float:
        core = model.cycles(Workload(context, nodes, levels=levels)) / config.clock_mhz / 1e6
        linked = link(bare_pass(nodes, levels))
        return core + linked + _HOST_SECONDS + nodes * _HOST_SECONDS_A_NODE

    far = min(image.architecture.context, config.max_context, 1024)
    trees = tuple(seconds(0, nodes) for nodes in sizes)
    slopes = tuple((seconds(far, nodes) - trees[nodes - 1]) / far for nodes in sizes)
    level = seconds(0, config.tokens, 1) - trees[-1] if image.levels else 0
    return PassCost(trees, slopes, level)


def bare_pass(nodes: int, levels: int) -> Pass:
    """As much of one sequence's pass as its registers' traffic depends on."""
    tree = (Node(root=True), *[Node()] * (nodes - 1))
    return Pass(base=0, program=0, instructions=0, nodes=tree, writable=range(0), levels=levels)
