"""The verifier: a sample for every node, and the accepted path. Twin of rtl/verify/unit.py."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec.config import Config
from ..spec.numbers import Integers, Reals, to_words
from ..spec.passes import Node, Pass, Result
from ..spec.sampling import (
    CANDIDATES,
    PROPOSED_SEQUENCES,
    Distribution,
    NodeReport,
    Reports,
    Sampler,
)
from ..spec.verify import Purpose
from ..support.errors import InputError
from .memory import Memory
from .verify_arithmetic import best_with_noise, gumbel, score, uniform
from .verify_distribution import (
    Choices,
    Odds,
    describe,
    doubt,
    inverse_temperature_of,
    passes,
    rank,
    residual,
    survivors,
)
from .verify_processor import process


class _Turn(NamedTuple):
    """One node's."""

    logits: Reals
    request: Pass
    sampler: Sampler
    node: int
    position: int


def verify(
    logits: Reals,
    request: Pass,
    positions: Sequence[int],
    memory: NDArray[np.uint8],
    config: Config,
    written: list[tuple[Integers, NDArray[np.uint32]]] | None = None,
) -> Result:
    """Judge a pass by its logits, [nodes, vocabulary]. The spill is noted in `written`.

    A core without `sampled_drafts` describes no distribution, and takes any draft for a guess.

    Raises OutOfRangeError if what it reads or writes lies outside what the pass may touch.
    """
    bounded = Memory(memory, request.writable)
    if written is not None:
        bounded.written = written
    logits = process(logits, request, config, bounded)
    if request.spills:
        addresses = request.verification.spill_address + 4 * np.arange(logits.size)
        bounded.write_words(addresses & ~3, to_words(logits.T).ravel())
    accepted: list[bool] = []
    reports: list[NodeReport] = []
    continued: set[int] = set()  # nodes with an accepted child
    for index, (node, sampler) in enumerate(zip(request.nodes, request.node_samplers, strict=True)):
        if node.root:
            accepted.append(True)
        else:
            sample = reports[node.parent].sample
            follows = node.forced or (node.token == sample and sample not in request.stop_ids)
            accepted.append(follows and accepted[node.parent] and node.parent not in continued)
            if accepted[index]:
                continued.add(node.parent)
        turn = _Turn(logits[index], request, sampler, index, positions[index])
        report = _report(turn, accepted[index])
        if not config.sampled_drafts:
            report = replace(report, distribution=Distribution())
        elif accepted[index] and _has_sampled_draft(turn):
            report = replace(report, sample=_judge(turn, report, bounded))
        if sampler.is_warm and request.verification.as_run_on(config).confidence:
            report = replace(report, doubt=doubt(logits[index], sampler))
        reports.append(report)
    return Result(accepted=tuple(accepted), reports=Reports.of(reports))


def _report(turn: _Turn, accepted: bool) -> NodeReport:
    logits, request, sampler, index, position = turn
    best = rank(logits, CANDIDATES)
    sample, distribution = int(best[0]), Distribution()
    candidates = tuple(zip(best.tolist(), logits[best].tolist(), strict=True))
    if sampler.cuts_vocabulary and not accepted:  # its draw may take long, and nobody needs it
        return NodeReport(sample=sample, candidates=candidates, distribution=distribution)
    if sampler.is_warm:
        choices = survivors(logits, sampler)
        sample = choices.draw(request.nodes[index].seed, position, Purpose.SAMPLE)
        if request.verification.spill and not sampler.cuts_vocabulary:
            address = (request.verification.spill_address & ~3) + 4 * index
            distribution = describe(logits, choices, sampler, address)
    if sampler.margin and (guess := _favoured(turn)) is not None:
        sample = guess
    return NodeReport(sample=sample, candidates=candidates, distribution=distribution)


def _favoured(turn: _Turn) -> int | None:
    """The guess that lossy acceptance takes for the node's sample, if any."""
    logits, request, sampler, index, position = turn
    nodes = request.nodes
    guesses = [x.token for x in nodes if x.parent == index and not x.root and not x.forced]
    if not sampler.is_warm:
        every_token = Choices(np.arange(len(logits)), score(logits, 1.0))
        return every_token.favoured(0, guesses, sampler.margin)
    choices = survivors(logits, sampler)
    noise = gumbel(uniform(nodes[index].seed, position, choices.tokens, Purpose.SAMPLE))
    return choices.favoured(noise, guesses, sampler.margin)


def draw_rows(
    logits: Reals, request: Pass, positions: Integers, tokens: Integers
) -> dict[int, int]:
    """For each node that has a temperature, the row that its noise favours at that position."""
    pairs = enumerate(zip(request.nodes, request.node_samplers, strict=True))
    return {
        index: best_with_noise(
            tokens,
            score(logits[index], inverse_temperature_of(sampler)),
            node.seed,
            int(positions[index]),
            int(Purpose.SAMPLE),
        )
        for index, (node, sampler) in pairs
        if sampler.is_warm
    }


def propose(
    logits: Reals, nodes: Sequence[Node], accepted: Sequence[bool], drawn: Mapping[int, int]
) -> list[list[int]]:
    """The best rows after the last accepted node of each sequence that gets a report."""
    ends: list[int] = []
    for index, node in enumerate(nodes):
        if node.root:
            ends.append(index)
        elif accepted and accepted[index]:
            ends[-1] = index
    proposals = []
    for end in ends[:PROPOSED_SEQUENCES]:
        best = rank(logits[end], CANDIDATES)
        halves = to_words(logits[end, best]) >> 16 << 16
        best[-1] = drawn.get(end, best[-1])
        proposals.append((halves | best).tolist())
    return proposals


def _has_sampled_draft(turn: _Turn) -> bool:
    _, request, sampler, index, _ = turn
    wanted, children = request.verification, request.nodes[index + 1 : index + 2]
    resampling = wanted.resample and wanted.spill and sampler.is_warm
    resampling &= not sampler.cuts_vocabulary
    return resampling and any(
        child.parent == index and not child.root and not child.forced for child in children
    )


def _judge(turn: _Turn, report: NodeReport, memory: Memory) -> int:
    """The next node's token if it passes, or else a draw from the residual."""
    logits, request, sampler, index, position = turn
    if index >= len(request.drafts):
        raise InputError(
            f"node {index + 1} is a sampled draft with no distribution; give the pass one entry "
            "of `drafts` for each node after the first"
        )
    spilled = memory.read_floats(request.drafts[index].logits & ~3, len(logits))
    draft = Odds(spilled, request.drafts[index], sampler)
    target = Odds(logits, report.distribution, sampler)
    seed, token = request.nodes[index].seed, request.nodes[index + 1].token
    if token < len(logits) and passes(token, target, draft, seed, position).item():
        return token
    choices = residual(target, draft)
    if not len(choices.tokens):  # only rounding rejected it: p and q are all but equal
        return report.sample
    return choices.draw(seed, position, Purpose.RESIDUAL)
