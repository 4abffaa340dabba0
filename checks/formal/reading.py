"""Proofs of rtl/bus/readers.py and arbiter.py: the way from a span to the AXI4 master."""

from amaranth import Cat, Mux, Value

from ...rtl.bus.arbiter import ReadArbiter
from ...rtl.bus.readers import BeatReader
from ...rtl.lib.buffers import fired
from ...spec.config import Config
from .harness import ProofHarness, implies
from .queues import Contents
from .rules import PAGE_BYTES, Follower, appears, legal_requests, no_overflow

_LENGTH_BITS = 8


def reader(h: ProofHarness, config: Config, depth: int) -> None:
    dut = h.around(BeatReader(config, depth, _LENGTH_BITS))
    request, response = dut.read.request, dut.read.response
    queue, fetcher = dut.queue, dut.fetcher
    asked = request.payload
    newly_asked = Mux(fired(request), asked.beats, 0)
    owed = h.tally("owed", depth, newly_asked, response.valid)
    h.assume("only_asked_beats_arrive", implies(response.valid, owed.any()))

    legal_requests(h, h.check, config, "request", request)
    no_overflow(h, "queue", queue.i)
    h.check("never_refuses_data", response.ready)

    h.induction_cycles = 1
    held = h.tally("held", depth, response.valid, fired(dut.o))
    claimed = h.tally("claimed", depth, newly_asked, fired(dut.o))
    h.lemma("held_adds_up", held == Contents(h, "queue", queue).count)
    h.lemma("claims_add_up", claimed == owed + held)
    h.lemma("credit_adds_up", fetcher.credit + fetcher.returning + claimed == depth)
    affordable = fetcher.sized & (asked.beats <= fetcher.credit)
    h.lemma("asks_within_credit", implies(request.valid, affordable))

    end = asked.address + asked.beats * config.port_bytes
    h.cover("whole_burst", fired(request) & (asked.beats == config.burst_beats))
    h.cover("ends_on_4_kib", fired(request) & (end % PAGE_BYTES == 0))
    h.cover("asks_while_delivering", fired(request) & fired(dut.o))


def arbiter(h: ProofHarness, config: Config, clients: int) -> None:
    dut = h.around(ReadArbiter(config, clients))
    request, response, limit = dut.read.request, dut.read.response, config.outstanding_bursts
    for n, client in enumerate(dut.clients):
        legal_requests(h, h.assume, config, f"client_{n}", client.request)
    taken = Cat(fired(client.request) for client in dut.clients)
    served = Cat(client.response.valid for client in dut.clients)
    ends = response.valid & response.payload.last
    in_flight = h.tally("in_flight", limit, fired(request), ends)
    h.assume("only_asked_bursts_arrive", implies(response.valid, in_flight.any()))

    legal_requests(h, h.check, config, "request", request)
    chosen, granted = dut.owners.i.payload, dut.owners.i.valid
    no_overflow(h, "owners", dut.owners.i)
    h.check("in_flight_limited", in_flight <= limit)
    h.check("takes_one_at_a_time", (taken & taken - 1) == 0)
    h.check("offers_only_what_it_took", appears(h, request) == h.past(taken).any())
    for n, client in enumerate(dut.clients):
        passed_on = request.payload.as_value() == h.past(client.request.payload)
        h.check(f"client_{n}_passed_on", implies(h.past(taken[n]), passed_on))
    numbers = (Mux(bit, n, 0) for n, bit in enumerate(taken))
    asker = Value.cast(sum(numbers))[: len(chosen)]
    burst = Follower(h, "burst", limit, taken.any(), asker, ends)
    answered = h.past(burst.first & response.valid)
    h.check("answers_go_to_the_asker", implies(answered, served == 1 << h.past(burst.value)))
    h.check("no_answer_invented", implies(served.any(), h.past(response.valid)))

    h.induction_cycles = 1
    Contents(h, "owners", dut.owners).holds(burst)
    h.lemma("outstanding_adds_up", dut.outstanding == burst.held)
    h.lemma("held_adds_up", burst.held == in_flight + request.valid)
    h.lemma("held_limited", burst.held + granted <= limit)
    h.lemma("grant_is_used", implies(granted, taken.any() & ~request.valid))
    h.lemma("owner_is_known", implies(in_flight.any(), dut.owners.o.valid))
    h.lemma("item_is_a_client", burst.value < clients)

    h.cover("reaches_the_limit", in_flight == limit)
    h.cover("last_client_answered", answered & served[-1])
