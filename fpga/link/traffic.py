"""What a pass costs on the link to a board, calculated from the requests that the driver makes."""

from typing import NamedTuple

from ...host.driver import result_spans
from ...spec.config import Config, ceil_div
from ...spec.passes import Pass
from ...spec.registers import request_words
from ..protocol import BAUD_RATES, BLOCK_BYTES, MAX_PAYLOAD, REQUEST, RESPONSE

_CRC_BYTES = 4
_SEAL_BYTES = 5 * BLOCK_BYTES // 2  # the first block, the tag, and the mean padding
_CYCLES_A_WORD = 24  # the most that the bridge takes to move a register


class Link(NamedTuple):
    bytes_per_second: float
    frame_bytes: int  # that the line adds to each body
    round_trip_seconds: float  # assumed, for the host's system and the wire
    cipher_cycles: float = 0  # of the board, for each byte


LINKS = {
    # Ten bits a byte, two delimiters, and USB's polling.
    "serial": Link(BAUD_RATES[0] / 10, _CRC_BYTES + 2, 2e-3),
    # Gigabit, with the headers of UDP, IP and Ethernet, the preamble and the gap.
    "ethernet": Link(125e6, _SEAL_BYTES + 8 + 20 + 18 + 8 + 12, 0.2e-3, 88 / BLOCK_BYTES),
}


class Traffic(NamedTuple):
    round_trips: int
    requests: int  # each has an answer
    words: int  # of registers, written and read

    @property
    def body_bytes(self) -> int:
        return self.requests * (REQUEST.size + RESPONSE.size) + 4 * self.words


def pass_traffic(request: Pass, config: Config) -> Traffic:
    """The request, START and WAIT make one round trip, and the results another."""
    counts = [len(request_words(request, config)), 1, 1]
    counts += [count for _, count in result_spans(request)]
    return Traffic(2, sum(ceil_div(4 * count, MAX_PAYLOAD) for count in counts), sum(counts))


def link_seconds(request: Pass, config: Config, link: str = "ethernet") -> float:
    """The time that the link adds to a pass, with nothing taken to overlap."""
    traffic, line = pass_traffic(request, config), LINKS[link]
    on_the_wire = traffic.body_bytes + 2 * traffic.requests * line.frame_bytes
    ciphered = traffic.body_bytes + 2 * traffic.requests * _SEAL_BYTES
    cycles = traffic.words * _CYCLES_A_WORD + ciphered * line.cipher_cycles
    return (
        traffic.round_trips * line.round_trip_seconds
        + on_the_wire / line.bytes_per_second
        + cycles / (config.clock_mhz * 1e6)
    )
