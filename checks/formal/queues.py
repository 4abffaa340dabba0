"""What a `Queue` holds, for the lemmas of the modules that have one."""

from typing import Any

from amaranth import Const, Mux, Signal, Value

from ...rtl.lib.buffers import Queue
from .harness import ProofHarness, implies
from .rules import Follower


class Contents:
    """Items pass through the RAM, then in a deep queue its read register, then the output."""

    def __init__(self, h: ProofHarness, name: str, queue: Queue) -> None:
        self._h, self._name, self._queue = h, name, queue
        self._fetched = queue.fetched if queue.deep else Const(0)
        self.count = queue.stored + self._fetched + queue.o.valid
        h.lemma(f"{name}_in_range", (queue.stored <= queue.depth) & (queue.head < queue.depth))
        h.lemma(f"{name}_tail_follows_head", queue.tail == self._address(queue.stored))

    def slots(self) -> list[tuple[Value, Any]]:
        """Whether each place of a shallow queue is taken, and by what; the oldest first."""
        queue = self._queue
        in_ram = [(queue.stored > n, self._in_ram(n)) for n in range(queue.depth)]
        return [(queue.o.valid, queue.o.payload), *in_ram]

    def holds(self, item: Follower) -> None:
        """State that the items which the follower counts are these."""
        h, out = self._h, self._queue.o
        place = item.ahead - out.valid - self._fetched
        in_register = Mux(item.first & out.valid, out.payload, self._queue.read_port.data)
        kept = Mux(place >= 0, self._in_ram(place), in_register)
        h.lemma(f"{self._name}_adds_up", item.held == self.count)
        h.lemma(f"{self._name}_counts_the_item", implies(item.inside, item.ahead < item.held))
        h.lemma(f"{self._name}_keeps_the_item", implies(item.inside, kept == item.value))

    def _in_ram(self, place: Any) -> Any:
        """Through one more read port, which nothing in the queue sees."""
        port, item = self._queue.ram.read_port(domain="comb"), Signal(self._queue.o.payload.shape())
        self._h.m.d.comb += [port.addr.eq(self._address(place)), item.eq(port.data)]
        return item

    def _address(self, place: Any) -> Value:
        index, depth = self._queue.head + place, self._queue.depth
        return Mux(index >= depth, index - depth, index)
