"""Ends a pass in each of the documented ways, and checks the status and the memory."""

from dataclasses import replace

import numpy as np

from ...spec import isa
from ...spec import registers as at
from ...spec.config import SEGMENT, Config
from ...spec.layout import ALIGNMENT
from ...spec.passes import Node, Pass, Status, place_nodes
from ...support.errors import InputError, TercetError
from ..lockstep.device import Lockstep
from .draws import Draws


def strike(device: Lockstep, request: Pass, fault: str, draws: Draws) -> Status:
    """Run a spoilt `request` on the RTL alone, and leave both memories equal for the next pass."""
    config, harness = device.config, device.rtl.harness
    image = range(request.base, request.writable.start)
    intact, spoilt, instruction = device.read(image.start, len(image)), request, None

    def spilling(address: int) -> Pass:
        verification = replace(request.verification, spill=True, spill_address=address)
        return replace(request, verification=verification)

    match fault:
        case "abort" | "reset":
            wanted = Status.ABORTED if fault == "abort" else Status.RESET
        case "illegal":
            wanted = Status.ILLEGAL_INSTRUCTION
            instruction = draws.between(0, request.instructions - 1)
            offset = request.program - image.start + instruction * isa.INSTRUCTION_BYTES
            encoded = _just_illegal(
                intact[offset:][: isa.INSTRUCTION_BYTES].tobytes(), config, draws
            )
            harness.write_memory(image.start + offset, encoded)
        case "unwritable":
            wanted = Status.ADDRESS_OUT_OF_RANGE
            outside = draws.choice([image.stop - 4, request.writable.stop])
            spoilt = spilling(outside)
        case "unreadable":
            wanted = Status.ADDRESS_OUT_OF_RANGE
            spoilt = replace(request, writable=range(image.start, image.stop - ALIGNMENT))
        case "bus error":
            wanted, beyond = Status.BUS_ERROR, range(image.stop, 2**32 - ALIGNMENT)
            unread = replace(request, program=config.memory_bytes)
            unwritten = spilling(config.memory_bytes)
            spoilt = replace(draws.choice([unread, unwritten]), writable=beyond)
        case _:
            wanted = Status.MALFORMED_TREE
            spoilt = replace(request, nodes=_malformed(request.nodes, config, draws))

    outcome = _run(device, spoilt, fault, draws)
    too_late = fault in ("abort", "reset") and outcome.status == Status.OK
    if too_late and outcome.instruction == request.instructions:
        wanted = Status.OK
    if (outcome.status, outcome.done, outcome.busy) != (wanted, True, False):
        raise TercetError(f"the fault '{fault}' should end as {wanted.name}, not {outcome}")
    if instruction is not None:
        if outcome.instruction != instruction:
            raise TercetError(f"instruction {instruction} is illegal, but the end is {outcome}")
        device.rtl.upload(image.start, intact)
    if not np.array_equal(device.read(image.start, len(image)), intact):
        raise TercetError(f"after the fault '{fault}', the image has changed")
    if device.read(request.writable.stop, ALIGNMENT).any():
        raise TercetError(f"after the fault '{fault}', memory beyond the limit has changed")
    device.golden.upload(image.stop, device.read(image.stop, len(request.writable)))

    harness.write_registers(at.CONTROL, [at.Control.ACKNOWLEDGE])
    for _ in range(4):  # each read lets a few cycles pass
        harness.read_registers(at.OUTCOME, 1)
    if harness.clock(1):
        raise TercetError("the interrupt stays high after it is acknowledged")
    return outcome.status


def _run(device: Lockstep, request: Pass, fault: str, draws: Draws) -> at.Outcome:
    harness = device.rtl.harness
    harness.begin(request.instructions, record=False)
    device.rtl.start(request)
    if fault in ("abort", "reset") and not harness.clock(3 + int(2 ** draws.random.uniform(0, 13))):
        if fault == "abort":
            harness.write_registers(at.CONTROL, [at.Control.ABORT])
        else:
            harness.reset()
    harness.wait()
    return at.Outcome.from_words(harness.read_registers(at.OUTCOME, at.Outcome.word_count()))


def _just_illegal(encoded: bytes, config: Config, draws: Draws) -> bytes:
    """The instruction with a spare opcode, a reserved bit, or a field just past its limit."""
    op = isa.decode(encoded, config)
    assert op is not None
    opcodes = [code for code in range(1 << isa.OPCODE_BITS) if code not in isa.INSTRUCTIONS]
    reserved = [bit for bit in range(8 * isa.INSTRUCTION_BYTES) if op.reserved() >> bit & 1]
    spoilt = [
        op.pack() ^ op.OPCODE | draws.choice(opcodes),
        op.pack() | 1 << draws.choice(reserved),
    ]
    found = [value.to_bytes(isa.INSTRUCTION_BYTES, "little") for value in spoilt]
    for field in op.layout():
        value = op.pack() & ~((1 << field.width) - 1 << field.offset)

        def encode(x: int, value: int = value, offset: int = field.offset) -> bytes:
            return (value | x << offset).to_bytes(isa.INSTRUCTION_BYTES, "little")

        for illegal in (0, (1 << field.width) - 1):
            legal = int(getattr(op, field.name))
            if isa.decode(encode(illegal), config) is None:
                while abs(legal - illegal) > 1:
                    middle = (legal + illegal) // 2
                    is_legal = isa.decode(encode(middle), config) is not None
                    legal, illegal = (middle, illegal) if is_legal else (legal, middle)
                found.append(encode(illegal))
    return draws.choice(found)


def _malformed(nodes: tuple[Node, ...], config: Config, draws: Draws) -> tuple[Node, ...]:
    root = nodes[0]
    spoilt = [(), (root,) * (config.tokens + 1)]
    spoilt += [(root, Node(joined=True))] * (not config.block_attention)
    suspects = [
        (Node(), *nodes[1:]),
        (*nodes[:-1], Node(parent=len(nodes) - 1)),
        (*nodes[:-1], Node(parent=draws.between(len(nodes), 2047))),
        (root, Node(), Node(joined=True)),
        (replace(root, position=min(SEGMENT, config.max_context) - 1), Node(joined=True)),
        (root, root, Node(parent=0)),
        (replace(root, position=config.max_context - 1), Node()),
        (replace(root, position=SEGMENT - 2), Node(), Node()),
    ]
    for suspect in suspects:
        try:
            place_nodes(suspect, config.max_context)
        except InputError:
            spoilt.append(suspect)
    return draws.choice(spoilt)
