"""Functional coverage: the named situations that random cases must reach."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ...golden.execution import Step
from ...spec import isa
from ...spec.activations import SIGMOIDS
from ...spec.config import BUCKETS, MAX_PLANES, PAGE_ROWS, SEGMENT, Config
from ...spec.numbers import FLOAT_MAX, from_words
from ...spec.passes import Node, Pass, Result, Status, place_nodes
from ...spec.sampling import DOUBT_BITS, MAX_LEVELS

_MASKED_SCORE = "mask: before a shortlist"
_SKIPPED = "expert: skipped"
_PAGES = SEGMENT // PAGE_ROWS


def ending(status: Status) -> str:
    return f"ending: {status.name}"


def reached(config: Config, request: Pass, steps: Sequence[Step], result: Result) -> set[str]:
    """The points of one pass that agreed with golden."""
    found = {name for step in steps for name, hit in _of_step(step, config).items() if hit}
    if request.verification.as_run_on(config).masked:
        found |= {_MASKED_SCORE for step in steps if isinstance(step.instruction, isa.Score)}
    found |= {_SKIPPED for x, y in pairwise(steps) if x.instruction is y.instruction}
    found |= {name for name, hit in _of_pass(request, result, config).items() if hit}
    return found | {ending(Status.OK)}


def all_points(config: Config) -> list[str]:
    """Both tables name every point whatever they are given, so the names stand once."""
    empty = Pass(base=0, program=0, instructions=0, nodes=(Node(root=True),), writable=range(0))
    step = Step(isa.Commit(), np.zeros((1, 0), np.uint32), [], [])
    return [
        *_of_step(step, config),
        *_of_pass(empty, Result(), config),
        _MASKED_SCORE,
        _SKIPPED,
        *map(ending, Status),
    ]


def _of_step(step: Step, config: Config) -> dict[str, bool]:
    op, magnitudes = step.instruction, np.abs(from_words(step.results))
    matmul = op if isinstance(op, isa.Matmul) else isa.Matmul(tile_rows=1)
    quantise = op if isinstance(op, isa.Quantise) else isa.Quantise()
    attend = op if isinstance(op, isa.Attend) else isa.Attend()
    recur = op if isinstance(op, isa.Recur) else isa.Recur()
    route = op if isinstance(op, isa.Route) else isa.Route()
    pages = np.ones((1, 1, 1), np.bool_) if step.pages is None else step.pages
    tile, wide = matmul.tile_rows * config.engines, all(isa.going_wide(type(op), op, config))
    widths = {
        **{f"wide: {x.__name__} in groups": type(op) is x and wide for x in (isa.Load, isa.Matmul)},
        **{
            f"wide: {x.__name__} singly": type(op) is x and not wide for x in (isa.Load, isa.Matmul)
        },
        "wide: an engine has a spare row": matmul.rows % config.engines > 0,
    }
    return {
        **(widths if config.is_wide else {}),
        **{f"opcode: {code.name}": op.OPCODE == code for code in isa.Opcode},
        **{f"matmul: {n} planes": matmul.planes == n for n in range(1, MAX_PLANES + 1)},
        **{f"matmul: epilogue {x.name}": matmul.epilogue == x for x in isa.Epilogue if x},
        **{
            f"matmul: {name}": matmul.epilogue == isa.Epilogue.SIGMOID and matmul.sigmoid == n
            for n, name in enumerate(SIGMOIDS)
        },
        "matmul: accumulate": matmul.accumulate,
        "matmul: several bands of groups": matmul.grouped and matmul.blocks > 1,
        "shortlist: tokens share a bucket": isinstance(op, isa.Refine) and op.rows > BUCKETS,
        "shortlist: empty buckets": isinstance(op, isa.Refine) and op.rows < BUCKETS,
        "matmul: a short last block": matmul.short > 0,
        "matmul: one row": matmul.rows == 1,
        "matmul: short last tile": matmul.rows > tile and matmul.rows % tile > 0,
        "matmul: later first block": matmul.first_block > 0,
        "matmul: saturated result": matmul.rows > 0 and bool((magnitudes == FLOAT_MAX).any()),
        **{
            f"quantise: rotation {n}": quantise.rotation == n
            for n in range(config.width_bits + 1, config.max_rotation + 1)
        },
        "quantise: norm and RoPE": quantise.norm and quantise.rope,
        "quantise: block of zeros": quantise.size > 0 and bool((magnitudes == 0).any()),
        "attend: grouped queries": attend.group > 1,
        "attend: several KV heads": attend.kv_heads > 1,
        "attend: head ends within the lanes": attend.head_size % config.attention_lanes > 0,
        "attend: narrow keys": attend.narrow_keys,
        "attend: narrow values": attend.narrow_values,
        "attend: a window": attend.window > config.tokens,
        "attend: a window within the tree": 0 < attend.window <= config.tokens,
        "attend: a page is skipped": not pages[:, :, :_PAGES].any(axis=0).all()
        and pages.shape[2] > _PAGES,
        "attend: nodes differ on a page": bool((pages != pages[0]).any()),
        "route: softmax": route.softmax and route.normalise,
        "route: scores as they are": route.count > 0 and not (route.softmax or route.normalise),
        "route: ranks of their own": route.ranks != route.source,
        "route: every expert": route.chosen == route.count > 1,
        "quantise: weighted": quantise.weighted,
        "matmul: paired": matmul.paired,
        "load: one source for all": isinstance(op, isa.Load) and op.scalar,
        "load: an epilogue": isinstance(op, isa.Load) and op.epilogue != isa.Epilogue.NONE,
        "matmul: a bare factor": matmul.bare,
        "quantise: gains without a norm": quantise.gained and not quantise.norm,
        "convolve: every tap": isinstance(op, isa.Convolve) and op.taps == config.max_taps,
        "recur: the delta rule": recur.delta,
        "recur: Mamba-2": recur.heads > 0 and not recur.delta,
        "recur: several heads": recur.heads > 1,
        "recur: a column of several words": recur.key_size > config.recurrent_lanes,
        "embed: trits": isinstance(op, isa.Embed) and op.ternary,
        "load: accumulate": isinstance(op, isa.Load) and op.accumulate,
        "load: multiply": isinstance(op, isa.Load) and op.multiply,
        "commit: narrow rows move": isinstance(op, isa.Commit)
        and bool(step.written)
        and (op.narrow_keys or op.narrow_values),
        "commit: rows move": isinstance(op, isa.Commit) and bool(step.written),
    }


def _of_pass(request: Pass, result: Result, config: Config) -> dict[str, bool]:
    nodes, sampler, sampled = request.nodes, request.samplers[0], bool(result.reports)
    wanted = request.verification.as_run_on(config)
    places = place_nodes(nodes, config.max_context)
    guesses = list(_guesses(request, result))
    lenient = sampler.margin > 0 and any(x.sample != x.candidates[0][0] for x in result.reports)
    penalised = sampled and wanted.penalise
    masked, offset = sampled and wanted.masked, sampled and wanted.offset_count > 0
    kinds = {(x.is_warm, x.top_k > 0, x.cuts_vocabulary) for x in request.node_samplers}
    return {
        "pass: one node": len(nodes) == 1,
        "pass: every node": len(nodes) == config.tokens,
        "pass: several sequences": sum(node.root for node in nodes) > 1,
        "pass: replays guesses": any(x.replay % 2**config.tokens > 1 for x in request.states),
        "pass: no head": not sampled,
        "pass: above 2 GiB": request.base >= 2**31,
        "tree: branches": any(place.slot != place.position for place in places),
        "tree: empty cache": any(place.slot == 0 for place in places),
        "tree: several segments": any(place.slot > SEGMENT for place in places),
        "tree: crosses a segment": any(
            a.root == b.root and b.slot % SEGMENT == 0 for a, b in pairwise(places)
        ),
        "tree: ends the context": any(place.slot == config.max_context - 1 for place in places),
        "tree: a block": any(x.joined and not x.root for x in nodes),
        "verify: confidence": any(0 < x.doubt < 2**DOUBT_BITS - 1 for x in result.reports),
        "verify: greedy": sampled and sampler.inverse_temperature == 0,
        "verify: whole vocabulary": sampled
        and sampler.inverse_temperature > 0
        and sampler.top_k == 0,
        "verify: top-k": sampled and sampler.top_k > 0,
        "verify: top-p": sampled and sampler.top_p > 0,
        "verify: min-p": sampled and sampler.min_p_gap > 0,
        "verify: a nucleus of the whole vocabulary": sampled and sampler.cuts_vocabulary,
        "verify: spill": sampled and wanted.spill,
        "verify: tied best logits": any(
            len(x.candidates) > 1 and x.candidates[0][1] == x.candidates[1][1]
            for x in result.reports
        ),
        "verify: guess accepted": not wanted.resample and "accepted" in guesses,
        "verify: guess rejected": not wanted.resample and "rejected" in guesses,
        "verify: stop id on the path": "stopped" in guesses,
        "verify: draft passes p/q": wanted.resample and "accepted" in guesses,
        "verify: residual drawn": wanted.resample and "rejected" in guesses,
        "lossy: a runner-up is taken, greedy": lenient and sampler.inverse_temperature == 0,
        "lossy: sampled": sampler.margin > 0
        and sampler.inverse_temperature > 0
        and "accepted" in guesses,
        "propose: every level": request.levels == MAX_LEVELS,
        "propose: after an accepted guess": request.levels > 0 and "accepted" in guesses,
        "propose: a row is drawn": request.levels > 0 and request.draws_proposals(config),
        "embed: a foreseen token": config.foresight and any(x.foreseen for x in nodes),
        "propose: several sequences": len(result.proposals) > 1,
        "penalty: greedy": penalised and sampler.inverse_temperature == 0,
        "penalty: sampled": penalised and sampler.inverse_temperature > 0,
        "penalty: spilled": penalised and wanted.spill,
        "penalty: a sampled draft": penalised and wanted.resample and bool(guesses),
        "penalty: several histories": penalised and len({x.history for x in nodes if x.root}) > 1,
        "penalty: a tree that branches": penalised and any(x.slot != x.position for x in places),
        "verify: samplers of several kinds": sampled and len(kinds) > 1,
        "mask: greedy": masked and not sampler.is_warm,
        "mask: sampled": masked and sampler.is_warm,
        "mask: one for each node": masked and len({x.mask for x in nodes}) > 1,
        "offsets: in a tree": offset and bool(guesses),
        "offsets: with a penalty and a mask": offset and penalised and masked,
    }


def _guesses(request: Pass, result: Result) -> Iterator[str]:
    """What became of each guess whose parent was accepted."""
    for node, accepted in zip(request.nodes, result.accepted, strict=False):
        if not (node.root or node.forced) and result.accepted[node.parent]:
            right = node.token == result.reports[node.parent].sample
            stopped = right and node.token in request.stop_ids
            yield "accepted" if accepted else "stopped" if stopped else "rejected"
