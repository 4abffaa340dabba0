"""Where things lie in a device's memory.

model | draft model | draft's spills | states | draft's cache | caches | tables | spill
                    '-------------------------- writable -----------------------------'

A head in two stages works in the spill, whether or not the host wants the logits.
"""

from dataclasses import dataclass

from ...spec.channels import image_alignment
from ...spec.config import SEGMENT, Config, ceil_div, round_up
from ...spec.layout import ALIGNMENT, score_pitch
from ...spec.sampling import Offset, history_bytes, mask_pitch
from ...support.limits import MAX_BIASES
from .executable import FEWEST_STATES, Executable
from .limits import exceeded_memory, too_large

# Buffers of one sequence: two for its passes, and three snapshots.
MOST_STATES = 5
_MOST_MASKS = 256


@dataclass(frozen=True, kw_only=True)
class MemoryPlan:
    context: int  # the longest sequence that the model, the core and the memory all allow
    base: int
    segments: range  # the address of each segment of KV cache; sequences divide them up
    # The verifier's tables, as far as the caches leave room: first the histories, then the others.
    vocab: int
    histories: int | None
    offsets: int
    masks: range  # the address of each, if there are offsets and masks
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
    config, image, segment_bytes = model.config, model.image, model.segment_bytes
    node_bytes = max(x.node_bytes for x in (model, draft or model))
    vocab = max(x.image.architecture.vocab for x in (model, draft or model))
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
    context -= context % (image.architecture.block_size or 1)
    slots = 1 if draft else config.tokens
    # States get up to half of what one whole context leaves.
    length, both_bytes = ceil_div(context, SEGMENT), segment_bytes + draft_segment_bytes
    more = (room - length) * both_bytes // 2 // max(model.state_bytes, 1)
    states = _run(
        draft_states.stop, min(FEWEST_STATES + more, slots * MOST_STATES), model.state_bytes
    )
    draft_cache = states.stop
    room = (config.near_bytes - draft_cache - config.tokens * node_bytes) // both_bytes
    # Further sequences make way for the tables, but the context does not.
    spare = config.near_bytes - draft_cache - config.tokens * node_bytes
    history, listed, pitch = _table_sizes(config, vocab, context)
    fewest_masks = config.tokens * config.logit_processing
    roomy = (spare - history - listed - fewest_masks * pitch) // both_bytes
    segments = min(max(roomy, min(room, length)), slots * length)
    caches = draft_cache + segments * draft_segment_bytes
    histories, spare = caches + segments * segment_bytes, spare - segments * both_bytes
    has_table, masks = history <= spare, min((spare - history - listed) // pitch, _MOST_MASKS)
    masks *= 0 < fewest_masks <= masks
    offsets = histories + history * has_table
    first_mask = offsets + listed * (masks > 0)
    spill = round_up(first_mask + masks * pitch, ALIGNMENT)
    spill_nodes = min(max(max_nodes, config.tokens), (config.near_bytes - spill) // node_bytes)
    spill_nodes -= spill_nodes % config.write_words
    return MemoryPlan(
        context=context,
        base=0,
        segments=range(caches, histories, segment_bytes),
        vocab=vocab,
        histories=histories if has_table else None,
        offsets=offsets,
        masks=_run(first_mask, masks, pitch),
        spill=spill,
        spill_nodes=spill_nodes,
        draft_base=draft_base,
        draft_spills=spills,
        draft_cache=draft_cache,
        writable=range(first_writable, spill + spill_nodes * node_bytes),
        states=states,
        draft_states=draft_states,
    )


def _table_sizes(config: Config, vocab: int, context: int) -> tuple[int, int, int]:
    """Of the histories, of the longest list of offsets, and of a mask."""
    terms = config.tokens * (min(vocab, context + MAX_BIASES) + 1) * config.logit_processing
    sizes = history_bytes(vocab), 4 * Offset.word_count() * terms
    return round_up(sizes[0], ALIGNMENT), round_up(sizes[1], ALIGNMENT), mask_pitch(config)


def _run(start: int, count: int, size: int) -> range:
    return range(start, start + count * size, max(size, 1))
