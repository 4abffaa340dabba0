"""Random passes of one program: its place in memory, forests and drafts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...spec.channels import image_alignment
from ...spec.config import SEGMENT, Config, ceil_div, round_up
from ...spec.device import Device
from ...spec.layout import ALIGNMENT, SCORE_ALIGNMENT, score_pitch
from ...spec.numbers import to_words
from ...spec.passes import MAX_STOP_IDS, Node, Pass, Result, place_nodes
from ...spec.sampling import NodeReport
from ...spec.state import StateBuffers
from ...support.errors import InputError
from ..random_cache import random_segment
from .case import Case
from .draws import Draws
from .sampling import Sampling
from .sizes import Program

_MOST_SEQUENCES = 3


class Requests:
    """Memory holds the program, the caches, states, tables, two drafts' logits and the spill."""

    def __init__(self, case: Case, config: Config, program: Program) -> None:
        self._case, self._config, self._program = case, config, program
        self._draws, self._margins = Draws(case, "passes"), Draws(case, "margin")
        self._paths = Draws(case, "paths")
        self._nodes = min(case.nodes, config.tokens)
        self._segment = program.cached_heads * program.head.size
        self._segments = ceil_div(min(case.context + self._nodes, config.max_context), SEGMENT)
        cache_bytes = round_up(max(self._segments * self._segment, 1), ALIGNMENT)

        # Untouched memory costs nothing, so some cases lie high, where every address bit counts.
        place = Draws(case, "base")
        self.base = ALIGNMENT * place.between(0, place.choice([40, 40, 2**25 - 2**19]))
        self.base = round_up(self.base, image_alignment(config))
        first = self.base + len(program.memory)
        self._caches = range(first, first + _MOST_SEQUENCES * cache_bytes, cache_bytes)
        self._states, size = Draws(case, "states"), program.state_bytes
        self._buffers = [self._caches.stop + k * size for k in range(2 * _MOST_SEQUENCES + 1)]
        self._sampling = Sampling(case, config, program.vocab, self._buffers.pop())
        step, nodes = 4, (1, self._nodes)
        if program.has_shortlist:
            step, nodes = SCORE_ALIGNMENT, [score_pitch(count, config) for count in nodes]
        logits = self._sampling.end + 4 * place.between(0, 40)
        logits = round_up(logits, step)
        one_node, all_nodes = (round_up(4 * program.vocab * count, step) for count in nodes)
        *self._drafts, self._spill = (logits + one_node * k for k in range(3))
        end = round_up(self._spill + all_nodes, ALIGNMENT)
        self.writable = range(first, end)

    def upload(self, device: Device) -> None:
        program, random = self._program, self._case.random("cache")
        device.upload(self.base, program.memory)
        for cache in self._caches:
            for index in range(self._segments):
                rows = random_segment(random, program.cached_heads, program.head)
                device.upload(cache + index * self._segment, rows)
        if words := len(self._buffers) * program.state_bytes // 4:
            junk = to_words(self._states.floats(words)) | random.integers(
                256, size=words, dtype=np.uint32
            )
            device.upload(self._buffers[0], junk.view(np.uint8))
        self._sampling.upload(device)

    def fresh(self) -> Pass:
        draws, program = self._draws, self._program
        count, nodes = draws.choice([self._nodes, draws.between(1, self._nodes)]), []
        for cache in self._caches:
            left = count - len(nodes)
            length = left if cache == self._caches[-1] else draws.choice([left, left, left // 2])
            nodes += self._tree(len(nodes), length, cache) if length else []
        whole, sequences = not draws.chance(0.1), sum(node.root for node in nodes)
        return Pass(
            base=self.base,
            program=self.base,
            instructions=program.instructions if whole else program.body_instructions,
            levels=program.levels * whole,
            nodes=self._with_masks(nodes),
            writable=self.writable,
            samplers=self._sampling.samplers(sequences),
            verification=self._sampling.verification(self._spill),
            states=tuple(map(self._state_buffers, range(sequences))),
        )

    def _with_masks(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(replace(node, mask=self._sampling.mask()) for node in nodes)

    def _state_buffers(self, sequence: int) -> StateBuffers:
        """Each pass takes up what the last one wrote."""
        own = slice(2 * sequence, 2 * sequence + 2)
        held, following = self._buffers[own] = self._buffers[own][::-1]
        replay = self._states.choice([0, self._states.between(0, 2**16 - 1), 2**16 - 1])
        return StateBuffers(held=held, next=following, replay=replay)

    def with_better_guesses(self, request: Pass, result: Result) -> Pass:
        """Random guesses are nearly all wrong. These repeat what the pass sampled."""
        draws, samples = self._draws, [report.sample for report in result.reports]
        if any(x.margin for x in request.samplers):  # a runner-up may do
            samples = [self._margins.choice(report.candidates[:3])[0] for report in result.reports]
        nodes = [
            node if node.root or draws.chance(0.25) else replace(node, token=samples[node.parent])
            for node in request.nodes
        ]
        stops = [self._token() for _ in range(draws.choice([0, 1, *[MAX_STOP_IDS] * 3]))]
        if stops and draws.chance(0.6):
            stops[draws.choice(range(len(stops)))] = samples[draws.choice(nodes).parent]
        return replace(request, nodes=tuple(nodes), stop_ids=tuple(stops))

    def drafts_for(self, request: Pass) -> Iterator[Pass]:
        """Passes of one node, to stand for a draft model's. The first is the target's own root."""
        root, whole = request.nodes[0], self._program.instructions
        for address, token in zip(self._drafts, (root.token, self._token()), strict=True):
            guess = replace(root, token=token, seed=self._seed(), foreseen=False)
            own = replace(request.verification, spill=True, spill_address=address)
            yield replace(request, nodes=(guess,), verification=own, instructions=whole)

    def judging(self, request: Pass, drafts: Sequence[NodeReport]) -> Pass:
        """A chain of the drafts' likely tokens, for the min(1, p/q) test."""
        draws, root, chain = self._draws, request.nodes[0], []
        chosen = [draws.choice(drafts) for _ in range(self._nodes - 1)]
        for parent, draft in enumerate(chosen):
            token = draws.choice([draft.sample, draws.choice(draft.candidates)[0]])
            # A forced node lets the test reach the nodes after it.
            chain.append(
                Node(token=token, parent=parent, forced=draws.chance(0.3), seed=self._seed())
            )
        return replace(
            request,
            instructions=self._program.instructions,
            nodes=(
                replace(root, position=min(root.position, self._last_root(self._nodes))),
                *self._with_masks(chain),
            ),
            verification=replace(request.verification, spill=True, resample=True),
            drafts=tuple(draft.distribution for draft in chosen),
        )

    def _last_root(self, length: int) -> int:
        return min(self._case.context, self._config.max_context - length)

    def _tree(self, root: int, length: int, cache: int) -> list[Node]:
        draws, last = self._draws, self._last_root(length)
        near_boundary = last // SEGMENT * SEGMENT - draws.between(0, length)
        position = max(draws.choice([near_boundary, last, *[draws.between(0, last)] * 2]), 0)
        first = Node(token=self._token(), root=True, position=position, cache=cache)
        first = replace(first, history=self._sampling.history())
        nodes, forced = [replace(first, seed=self._seed())], draws.choice([0, 0.5, 1])
        for index in range(1, length):
            node = Node(token=self._token(), forced=draws.chance(forced), seed=self._seed())
            nodes.append(replace(node, parent=draws.between(0, index - 1)))
        if self._paths.chance(0.3):  # COMMIT moves rows only if a later sibling is accepted
            youngest = {x.parent: k for k, x in enumerate(nodes) if k}.values()
            nodes = [replace(x, forced=k in youngest) for k, x in enumerate(nodes)]
        for index, node in enumerate(nodes if self._program.levels else ()):
            if self._states.chance(0.3):
                nodes[index] = replace(node, foreseen=True, seed=self._token())
        try:
            place_nodes(nodes, self._config.max_context)
        except InputError:  # only a chain may cross a segment boundary
            nodes[1:] = [replace(node, parent=k) for k, node in enumerate(nodes[1:])]
        joining = draws.choice([0, 0, 0.5, 1]) * self._config.block_attention
        for k, node in enumerate(nodes):
            if (node.root or node.parent == k - 1) and (position + k) % SEGMENT:
                nodes[k] = replace(node, joined=draws.chance(joining))
        return [nodes[0], *(replace(node, parent=root + node.parent) for node in nodes[1:])]

    def _token(self) -> int:
        return self._draws.between(0, self._program.vocab - 1)

    def _seed(self) -> int:
        return self._draws.between(0, 2**32 - 1)
