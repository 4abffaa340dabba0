"""A LiteX SoC around a stand-in core, through the real host code, a socket and Ethernet frames."""

import random
import socket
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from bad_network import bad_network, network
from conftest import KEY
from cryptography.hazmat.primitives.ciphers.aead import AESCCM
from stand_in import At, StandIn
from test_system import READ, WRITE, run, total_of

from tercet.fpga.link import connection, transport
from tercet.fpga.link.bus import LinkBus
from tercet.fpga.link.traffic import LINKS
from tercet.fpga.link.udp_line import seal, unseal
from tercet.fpga.litex.virtual import virtual_board
from tercet.fpga.litex.virtual_network import _checksum
from tercet.fpga.litex_description import describe
from tercet.fpga.protocol import MAX_PAYLOAD, REQUEST, REQUEST_PREFIX, Operation, Register
from tercet.spec.presets import PRESETS
from tercet.support.errors import InputError, TercetError

CONFIG = PRESETS["trellisboard"]


@pytest.fixture(scope="module")
def board():
    target = describe("litex:trellisboard")
    with virtual_board(target, CONFIG, "ethernet", 2, StandIn, KEY) as board:
        yield board


@pytest.fixture
def bus(board):
    with closing(LinkBus(board.port)) as bus:
        yield bus


def recording(into):
    return lambda datagram: into.append(datagram) or [datagram]


def test_memory_keeps_bytes_at_any_alignment(bus):
    assert bus.identity.name == "trellisboard"
    dice = random.Random(1)
    expected = bytearray(dice.randbytes(5000))
    base = bus.identity.memory_bytes - len(expected)
    bus.write_memory(base, expected)
    for size in (*range(1, 10), 31, 32, 33, MAX_PAYLOAD - 1, MAX_PAYLOAD, MAX_PAYLOAD + 1):
        at = dice.randrange(3000)
        expected[at : at + size] = dice.randbytes(size)
        bus.write_memory(base + at, expected[at : at + size])
        assert bus.read_memory(base + at + 1, size) == expected[at + 1 : at + 1 + size]
    assert bus.read_memory(base, len(expected)) == expected
    run(bus, WRITE, base + 24, 3, 3)
    expected[24:168] = b"".join(n.to_bytes(16, "little") for n in range(9))
    assert bus.read_memory(base, 300) == expected[:300]


def test_the_preset_has_its_controllers_rate_and_latency(bus):
    rate = (1 << 20) / run(bus, READ, 0, 4096, 16)[At.CYCLES]
    latency = min(run(bus, READ, 0, 1, 1)[At.CYCLES] for _ in range(5))
    print(f"\ntrellisboard: {rate:.3f} bytes a cycle; {latency} cycles to read from an open row")
    assert CONFIG.memory_rate <= rate <= CONFIG.port_bytes
    assert latency <= CONFIG.memory_latency


def test_the_upload_rate_with_its_checks(bus, board, monkeypatch):
    hz, data = CONFIG.clock_mhz * 1e6, random.Random(2).randbytes(256 << 10)
    monkeypatch.setattr(board, "delay_cycles", LINKS["ethernet"].round_trip_seconds * hz)
    started = board.cycles
    bus.write_memory(0, data)
    rate = len(data) / (board.cycles - started) * hz
    print(f"\nupload: {rate / 1e6:.1f} MB/s")
    assert rate >= 10e6
    assert (bus.uploaded_bytes, bus.transport.repeats) == (len(data), 0)


def test_the_results_of_a_full_tree_are_asked_for_before_any_answer(bus, monkeypatch):
    link, sent = bus.transport, []
    link.flush()
    send = link._send
    monkeypatch.setattr(link, "_send", lambda request: (sent.append(request), send(request)))
    reads = [link.submit(Operation.READ_MEMORY, 0, 100) for _ in range(CONFIG.tokens + 2)]
    link.send_queued()
    assert [request for request in sent if request.count] == reads
    assert len(link.complete(reads[-1])) == 100


def test_an_upload_resumes_and_skips_what_is_there(board, monkeypatch):
    monkeypatch.setattr(transport, "_SILENT_SECONDS", 1.0)
    data, passed = random.Random(3).randbytes(96 << 10), []

    def until_cut(datagram):
        passed.append(datagram)
        return [datagram] * (sum(map(len, passed)) < 40_000)

    with closing(LinkBus(board.port)) as bus, network(board, until_cut):
        with pytest.raises(TercetError, match="stopped answering"):
            bus.write_memory(0, data)
    monkeypatch.undo()
    for uploaded in (64 << 10, 0):
        with closing(LinkBus(board.port)) as bus:
            bus.write_memory(0, data)
            assert bus.uploaded_bytes == uploaded


def test_a_bad_network_changes_no_data_and_starts_nothing_twice(bus, board):
    data, starts = random.Random(4).randbytes(20_000), bus.read_registers(At.STARTS, 1)[0]
    with bad_network(board, 0.06):
        bus.write_memory(0, data)
        assert bus.read_memory(0, len(data)) == data
        for count in range(1, 21):
            result = run(bus, READ, 0, count, 4)
            assert result[At.STARTS] == starts + count
            assert result[At.TOTAL] == total_of(data[: 64 * count], 16)
    assert bus.transport.repeats > 10


def send_as_a_stranger(board, datagrams):
    """Returns the board's answers. Each datagram has been dealt with before the next goes."""
    url, ping = urlsplit(board.port), REQUEST.pack(1, 1, Operation.PING, 0, 0, 0)
    answers, cipher = [], AESCCM(KEY)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
        stranger.connect((url.hostname, url.port))
        for datagram in datagrams:
            stranger.send(datagram)
            stranger.send(seal(cipher, REQUEST_PREFIX, ping))
            while not cipher_text(answer := stranger.recv(2048)).startswith(ping[:15]):
                answers.append(answer)
    return answers


def cipher_text(datagram):
    return unseal(AESCCM(KEY), datagram[:2], datagram)


def is_ping(datagram):
    return cipher_text(datagram)[16] == Operation.PING


@pytest.mark.parametrize("after", ["nothing", "another connection", "a reset"])
def test_a_whole_connection_that_is_played_again_does_nothing(board, after):
    old = []
    with closing(LinkBus(board.port)):
        pass  # so that the recording has no levelling
    with network(board, recording(old)), closing(LinkBus(board.port)) as bus:
        bus.write_memory(0x8000, b"old")
        run(bus, READ, 0, 1, 1)
    if after == "a reset":
        board.reset()
        assert send_as_a_stranger(board, [x for x in old if not is_ping(x)]) == []
    with closing(LinkBus(board.port)) as bus:
        bus.write_memory(0x8000, b"new")
        starts = bus.read_registers(At.STARTS, 1)
        if after == "another connection":
            assert send_as_a_stranger(board, [x for x in old if not is_ping(x)]) == []
            assert bus.read_memory(0x8000, 3) == b"new"
    send_as_a_stranger(board, old)
    with closing(LinkBus(board.port)) as bus:
        assert (bus.read_memory(0x8000, 3), bus.read_registers(At.STARTS, 1)) == (b"new", starts)


def test_a_write_is_not_played_again_when_its_sequence_comes_round(bus, board):
    old = []
    with network(board, recording(old)):
        bus.write_memory(0, b"old")
        bus.transport.flush()
    bus.write_memory(0, b"new")
    with network(board, lambda datagram: [*old, datagram]):
        for _ in range(260):
            assert bus.read_memory(0, 3) == b"new"


def test_forged_altered_and_reflected_datagrams_are_ignored(bus, board):
    bus.write_memory(0, b"safe")
    bus.transport.flush()
    requests, answers = [], []

    def withheld(datagram):
        requests.append(datagram)
        return []

    with bus.transport._lock:  # no heartbeat may put the write out of date
        with network(board, withheld):
            bus.write_memory(0, b"evil")
            bus.transport.send_queued()
            while not any(b"evil" in cipher_text(x) for x in requests):
                time.sleep(0.01)
        (write,) = (x for x in requests if b"evil" in cipher_text(x))
        body = cipher_text(write)
        with network(board, to_host=recording(answers)):
            send_as_a_stranger(board, [b"?"])
        wrong = [
            bytes(x ^ 1 << k % 8 if k == at else x for k, x in enumerate(write))
            for at in range(len(write))
        ]
        wrong += [
            write[:-1],
            write[:-16],
            write + bytes(4),
            write + bytes(16),
            write[:16] + body + write[-16:],
        ]
        wrong += [
            seal(AESCCM(bytes(16)), REQUEST_PREFIX, body),
            seal(AESCCM(KEY), b"\x39\x01", body),
        ]
        wrong += [answers[0], REQUEST_PREFIX + answers[0][2:], body]
        assert send_as_a_stranger(board, wrong) == []
        ask = REQUEST.pack(2, 2, Operation.PING, 0, Register.NEWEST, 2)
        (newest,) = send_as_a_stranger(board, [seal(AESCCM(KEY), REQUEST_PREFIX, ask)])
        assert cipher_text(newest)[16:24] != body[8:16]
        assert len(send_as_a_stranger(board, [write])) == 1  # the genuine one works
    assert bus.read_memory(0, 4) == b"evil"


def test_nothing_crosses_in_the_clear_and_no_nonce_comes_twice(board):
    seen, secret = [], b"a user's own words" * 10
    for _ in range(2):
        board.reset()
        with network(board, *[recording(seen)] * 2), closing(LinkBus(board.port)) as bus:
            bus.write_memory(0, secret)
            assert bus.read_memory(0, len(secret)) == secret
    assert not any(secret[:8] in datagram for datagram in seen)
    assert len({datagram[1:14] for datagram in seen}) == len(seen) > 500


def test_the_host_ignores_answers_that_are_altered_or_old(bus, board):
    bus.write_memory(0, b"first")
    old = []
    with network(board, to_host=recording(old)):
        bus.read_memory(0, 5)
    bus.write_memory(0, b"later")

    def after_forgeries(answer):
        return [*old, answer[:32] + bytes([answer[32] ^ 1]) + answer[33:], answer[:20], answer]

    with network(board, to_host=after_forgeries):
        assert bus.read_memory(0, 5) == b"later"


def test_another_key_gets_no_answer_and_is_named(board, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_OPEN_SECONDS", 1.0)
    (other := tmp_path / "other.key").write_text("11" * 16)
    answers = []
    with network(board, to_host=recording(answers)):
        with pytest.raises(TercetError, match=r"built with the key in .*other\.key"):
            LinkBus(board.port, other)
    assert answers == []


def test_a_flood_of_anything_leaves_the_board_answering(bus, board):
    dice, before = random.Random(5), bus.line_errors()["dropped_frames"]
    junk = [dice.randbytes(size) for size in (*range(24), 1471, 1472)] + [bytes(4), bytes(8)]
    junk += [seal(AESCCM(bytes(16)), REQUEST_PREFIX, bytes(n)) for n in (0, 16, 1056, 1072) * 10]
    url = urlsplit(board.port)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
        for datagram in junk:
            stranger.sendto(datagram, (url.hostname, url.port))
        bus.write_memory(0, b"still here")
        assert bus.read_memory(0, 10) == b"still here"
    assert bus.line_errors()["dropped_frames"] > before + 28


@pytest.mark.parametrize("size", [56, 32])  # of Linux's ping, and of Windows's
def test_the_board_answers_an_icmp_echo(bus, board, monkeypatch, size):
    icmp, request, reply, body = 1, 8, 0, random.Random(size).randbytes(4 + size)
    packets, take = [], board._take_ip
    monkeypatch.setattr(board, "_take_ip", lambda packet: (packets.append(packet), take(packet)))

    def echo(kind):
        return bytes([kind, 0]) + _checksum(bytes([kind, 0]) + body).to_bytes(2, "big") + body

    unsent = [echo(request)]

    def after_an_echo(datagram):
        if unsent:
            board._send_ip(board._board_mac, icmp, unsent.pop())
        return [datagram]

    with network(board, after_an_echo):
        for _ in range(3):
            bus.read_registers(At.STARTS, 1)
    assert [packet[20:] for packet in packets if packet[9] == icmp] == [echo(reply)]


def test_an_answer_that_is_too_long_is_cut(bus):
    answer = bus.transport.complete(bus.transport.submit(Operation.READ_MEMORY, 0, 5000))
    assert answer[:MAX_PAYLOAD] == bus.read_memory(0, MAX_PAYLOAD)


def test_a_second_host_is_told_that_the_first_holds_the_board(bus, board):
    bus.write_memory(0, b"first!")
    with pytest.raises(TercetError, match="another program holds the board"):
        LinkBus(board.port)
    assert bus.read_memory(0, 6) == b"first!"
    bus.close()
    LinkBus(board.port).close()


def test_a_host_that_has_stopped_loses_the_board_and_is_told_so(bus, board, monkeypatch):
    monkeypatch.setattr(connection, "_ABANDONED_SECONDS", 0.3)
    with bus.transport._lock, closing(LinkBus(board.port)) as second:
        second.write_memory(0, b"second")
        second.transport.flush()
        bus.write_memory(0, b"first!")
        with pytest.raises(TercetError, match="another program has taken"):
            bus.transport.flush()
        assert second.read_memory(0, 6) == b"second"


def test_a_reset_is_an_error_and_the_next_run_levels_again(bus, board, capsys):
    board.reset()
    with pytest.raises(TercetError, match="was reset"):
        for _ in range(100):
            bus.read_registers(0, 1)
    with closing(LinkBus(board.port)):
        assert "lane 3: bitslip 2, delay 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    "port",
    ["udp://", "udp://127.0.0.1:0", "udp://127.0.0.1:x", "udp://127.0.0.1:70000", "udp://[::1/a"],
)
def test_a_malformed_address_is_named(port):
    with pytest.raises(InputError, match="udp://HOST"):
        LinkBus(port)


def test_a_silent_or_closed_port_is_named(monkeypatch):
    monkeypatch.setattr(connection, "_OPEN_SECONDS", 0.3)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        port = f"udp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(TercetError, match="no Tercet board answers"):
            LinkBus(port)
    with pytest.raises(TercetError, match="no Tercet board answers"):
        LinkBus(port)
