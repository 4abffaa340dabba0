"""What passes between the stages of ATTEND.

A block is one KV head's rows in one segment, as far as a sequence sees them. A job takes up to
`attention_queries` queries through a block, in one visit to its keys and one to its values.
"""

from amaranth import signed
from amaranth.lib import data

from ...spec.config import PAGE_ROWS, SEGMENT, Config
from ...spec.layout import SCALE_PAIR_BYTES
from ...spec.numbers import SCORE_BITS, SCORE_FRACTION
from ..lib.arithmetic import FLOAT
from .geometry import ROW_BITS, max_chunks, max_pitch

SCORE = signed(SCORE_BITS)
WHOLE = signed(SCORE_BITS - SCORE_FRACTION)
SUM = signed(32)
# The largest powers of two among the weights that a query gives a block's rows: as they are, and
# times their values' scales.
PEAKS = data.StructLayout({"plain": WHOLE, "scaled": signed(WHOLE.width + 1)})
# Jobs whose scores are kept at once: the keys' visit of one overlaps the values' of the last.
SCORE_BANKS = 2


def beat_counts(config: Config, pitch: int) -> range:
    return range(SEGMENT * pitch // config.port_bytes + 1)


def extent(config: Config, pitch: int) -> data.StructLayout:
    """One part of a block as it is fetched: whole beats, of which `skip` bytes come too early."""
    return data.StructLayout(
        {"skip": range(config.port_bytes), "beats": beat_counts(config, pitch)}
    )


def extents(config: Config) -> dict[str, data.StructLayout]:
    rows = extent(config, max_pitch(config))
    return {"scales": extent(config, SCALE_PAIR_BYTES), "keys": rows, "values": rows}


def block(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "root": range(config.tokens),  # the sequence's nodes
            "end": range(config.tokens),
            "first_head": 1,
            "first": range(config.max_context),  # the slot of its first row
            "last_row": ROW_BITS,  # counted from that
            "last_segment": 1,
            **extents(config),
        }
    )


def query_job(config: Config) -> data.ArrayLayout:
    """Where each query lies in the head buffer."""
    query = data.StructLayout({"node": range(config.tokens), "address": range(config.head_words)})
    return data.ArrayLayout(query, config.attention_queries)


def key_job(config: Config) -> data.StructLayout:
    """A query sees the rows from `hidden` up to `shared`, and row shared + k by bit k of `path`."""
    mask = data.StructLayout({"hidden": range(config.tokens), "path": config.tokens})
    return data.StructLayout(
        {
            "last_row": ROW_BITS,
            "release": 1,  # no later job needs the block
            "keys": extents(config)["keys"],
            "scales": extents(config)["scales"],
            "shared": signed(ROW_BITS + 2),
            "masks": data.ArrayLayout(mask, config.attention_queries),
        }
    )


def merge_job(config: Config) -> data.StructLayout:
    """Queries of one head and of neighbouring nodes form a run, and are merged side by side."""
    query = data.StructLayout(
        {
            "present": 1,
            "run": range(config.attention_queries),
            "node": range(config.tokens),
            "member": range(config.max_query_group),  # of the heads that share the KV head
            "offset": range(config.merge_words),  # elements of the earlier members
            "first": 1,  # of the segments that it sees
            "last": 1,
        }
    )
    return data.StructLayout(
        {
            "destination": range(config.scratch_words),  # of the first member
            "last_run": range(config.attention_queries),
            "queries": data.ArrayLayout(query, config.attention_queries),
        }
    )


def value_job(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "last_row": ROW_BITS,
            "release": 1,
            "values": extents(config)["values"],
            "merge": merge_job(config),
        }
    )


def page_job(config: Config) -> data.StructLayout:
    query = data.StructLayout(
        {
            "present": 1,
            "name": (config.tokens - 1).bit_length() + (config.max_query_group - 1).bit_length(),
            "first": 1,  # of the segments that it sees
            "own": 1,  # the segment is its own, where it skips nothing
        }
    )
    return data.StructLayout(
        {
            "last_page": range(SEGMENT // PAGE_ROWS),
            "release": 1,
            "queries": data.ArrayLayout(query, config.attention_queries),
        }
    )


def scored_row(config: Config) -> data.StructLayout:
    query = data.StructLayout({"score": SCORE, "visible": 1})
    return data.StructLayout(
        {"value_scale": FLOAT, "queries": data.ArrayLayout(query, config.attention_queries)}
    )


def score_flow(config: Config) -> data.StructLayout:
    return data.StructLayout({"valid": 1, "last": 1, "row": scored_row(config)})


def job_peaks(config: Config) -> data.ArrayLayout:
    return data.ArrayLayout(PEAKS, config.attention_queries)


def summed_chunk(config: Config) -> data.StructLayout:
    """Describes the sums that wait in the value lanes."""
    return data.StructLayout(
        {
            "index": range(max_chunks(config)),
            "last": 1,
            "lanes": range(config.attention_lanes + 1),  # in use
            "job": merge_job(config),
            "peaks": job_peaks(config),
        }
    )
