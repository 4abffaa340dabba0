"""Where things lie in a device's memory.

model | draft model | draft's spills | states | draft's cache | caches | histories | spill
                    '----------------------------- writable -----------------------------'

A head in two stages works in the spill, whether or not the host wants the logits.
"""

from dataclasses import dataclass

from ...spec.channels import image_alignment
from ...spec.config import SEGMENT, ceil_div, round_up
from ...spec.layout import ALIGNMENT, score_pitch
from ...spec.sampling import history_bytes
from .executable import FEWEST_STATES, Executable
from .limits import exceeded_memory, too_large

# Buffers of one sequence: two for its passes, and three snapshots.
MOST_STATES = 5


@dataclass(frozen=True, kw_only=True)
class MemoryPlan:
    context: int  # the longest sequence that the model, the core and the memory all allow
    base: int
    segments: range  # the address of each segment of KV cache; sequences divide them up
    histories: int | None  # for the repetition penalty, if the caches leave room
    spill: int
    spill_nodes: int
    draft_base: int
    draft_spills: range  # one node's logits at each address
    draft_cache: int
    writable: range
    states: range  # the address of each buffer for a recurrent state; sequences divide them up
    draft_states: range

    def caches(self, positions: int) -> range:
        """The addresses of as many caches of this length as there is room for."""
        length = ceil_div(positions, SEGMENT)
        return self.segments[: len(self.segments) - length + 1 : length]


def plan_memory(
    model: Executable, draft: Executable | None = None, appendix: int = 0, max_nodes: int = 0
) -> MemoryPlan:
    """Only the spill grows with `max_nodes`, so every backend has the same context and slots."""
    config, image, node_bytes, segment_bytes = (
        model.config,
        model.image,
        model.node_bytes,
        model.segment_bytes,
    )
    draft_segment_bytes = draft.segment_bytes if draft else 0

    draft_base = round_up(model.size + appendix, image_alignment(config))
    first_writable = draft_base + (draft.size if draft else 0)
    draft_spill_bytes = node_bytes * (
        score_pitch(1, config) if draft and draft.image.has_shortlist else 1
    )
    spills = _run(first_writable, config.tokens - 1 if draft else 0, draft_spill_bytes)
    # A draft model goes back to any of a pass's guesses.
    draft_states = _run(spills.stop, config.tokens + 2, draft.state_bytes if draft else 0)
    fixed_bytes = draft_states.stop + FEWEST_STATES * model.state_bytes + config.tokens * node_bytes
    room = (config.near_bytes - fixed_bytes) // (segment_bytes + draft_segment_bytes)
    if room < 1:
        names = f"{image.name} with its draft model" if draft else image.name
        needed = fixed_bytes + segment_bytes + draft_segment_bytes
        raise too_large(names, config, exceeded_memory(needed, config))

    context = min(image.architecture.context, config.max_context, room * SEGMENT)
    slots = 1 if draft else config.tokens
    # States get up to half of what one whole context leaves.
    length, both_bytes = ceil_div(context, SEGMENT), segment_bytes + draft_segment_bytes
    more = (room - length) * both_bytes // 2 // max(model.state_bytes, 1)
    states = _run(
        draft_states.stop, min(FEWEST_STATES + more, slots * MOST_STATES), model.state_bytes
    )
    draft_cache = states.stop
    room = (config.near_bytes - draft_cache - config.tokens * node_bytes) // both_bytes
    segments = min(room, slots * length)
    caches = draft_cache + segments * draft_segment_bytes
    histories = caches + segments * segment_bytes
    table_bytes = round_up(history_bytes(image.architecture.vocab), ALIGNMENT)
    has_table = histories + table_bytes + config.tokens * node_bytes <= config.near_bytes
    spill = histories + table_bytes * has_table
    spill_nodes = min(max(max_nodes, config.tokens), (config.near_bytes - spill) // node_bytes)
    spill_nodes -= spill_nodes % config.write_words
    return MemoryPlan(
        context=context,
        base=0,
        segments=range(caches, histories, segment_bytes),
        histories=histories if has_table else None,
        spill=spill,
        spill_nodes=spill_nodes,
        draft_base=draft_base,
        draft_spills=spills,
        draft_cache=draft_cache,
        writable=range(first_writable, spill + spill_nodes * node_bytes),
        states=states,
        draft_states=draft_states,
    )


def _run(start: int, count: int, size: int) -> range:
    return range(start, start + count * size, max(size, 1))
