"""What each port of an exported design is for. The layouts explain the fields within a port."""

import re

from ..rtl.vector.flow import SCRATCH_LATENCY

# A stream is named without its AXI4-Stream prefix and suffix.
_PORTS = {
    "clk": "the clock",
    "rst": "the reset",
    "irq": "a pass has ended",
    "probe": "every result as it is made, for a bench; it may be left open",
    "probe_address": "the scratchpad word of the floats on `probe`",
    "retired": "a pulse at the end of each instruction, for a bench; it may be left open",
    "command": "what to run; it holds still until `tready` marks the end",
    "batch": "the nodes of the pass; it holds still",
    "states": "the buffers of sequence i, in the order of their roots; they hold still",
    "source_address": "a word of the scratchpad to read",
    "source_turn": "the turn of the tokens to read it for",
    "source_values": f"lane i's float there, {SCRATCH_LATENCY} cycles later",
    "result": "floats to write to the scratchpad",
    "expert_weights": "node i's weight for the last EXPERT, as a float",
    "asked": "an expert",
    "chosen": "a cycle later: some node chose that expert in the last ROUTE",
    "accepted": "bit n: node n is on the accepted path",
    "activations": "quantised vectors, an element of each lane's token at a time",
    "heads": "quantised keys, values or queries, before the command that uses them",
    "weights": "a beat of packed trits, in [tile, block, row, plane] order",
    "products": "one row of the matrix times the vector of token i, exactly",
    "waits": "why the engine is not taking weights",
    "constants": "the words that the command names in memory: embeddings, scales, gains, "
    "frequencies or taps",
    "attended": "the output of ATTEND, on its way to the scratchpad",
    "logits": "the output of HEAD: token ids ascend, and each takes all its turns at once",
    "starved": "some lanes wait for rows of the cache",
    "read_request": "a burst to read; answers must come in order",
    "read_response": "a beat of the oldest burst; the unit always has room for it",
    "write": "words for memory",
    "writing": "high from the cycle after a word is written until a read would see it",
    "samplers": "how node i samples; it holds still",
    "stops": "the tokens that end a sequence; they hold still",
    "drafts": "the distribution that node i + 1 was drawn from; it holds still",
    "verification": "what to do for all the nodes, and where in memory; it holds still",
    "report_node": "the node whose report to read",
    "report_word": "the word of that report",
    "report_data": "that word, two cycles later",
}
_HANDSHAKE = {"valid": "an item is offered", "ready": "the item is taken, if one is offered"}


def meaning_of(port: str) -> str:
    if stream := re.fullmatch(r"[sm]_axis_(\w+)_t(valid|ready|data)", port):
        return _HANDSHAKE.get(stream[2]) or _PORTS.get(stream[1], "")
    if bus := re.fullmatch(r"(m_axi\d*|s_axil)_(\w+)", port):
        owner = "AXI4-Lite, the registers" if bus[1] == "s_axil" else "AXI4, to memory"
        return f"{owner}: {bus[2].upper()}"
    return _PORTS.get(port, "")
