"""The link's cipher against the standards' own vectors and against OpenSSL, and its randomness."""

import random
import struct

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESCCM
from test_gateware import simulate

from tercet.fpga.gateware import randomness
from tercet.fpga.gateware.aes import Aes
from tercet.fpga.gateware.ccm import Ccm

hexes = bytes.fromhex

# FIPS 197, appendices B and C.1: the key, a block, and its cipher.
FIPS_197 = [
    (
        "2b7e151628aed2a6abf7158809cf4f3c",
        "3243f6a8885a308d313198a2e0370734",
        "3925841d02dc09fbdc118597196a0b32",
    ),
    (
        "000102030405060708090a0b0c0d0e0f",
        "00112233445566778899aabbccddeeff",
        "69c4e0d86a7b0430d8cdb78070b4c55a",
    ),
]
# NIST's validation vectors for SP 800-38C, VADT128.rsp with Alen = 0: payloads, and as sealed.
VADT_KEY, VADT_NONCE = (
    hexes("d24a3d3dde8c84830280cb87abad0bb3"),
    hexes("f1100035bb24a8d26004e0e24b"),
)
VADT = {
    "7c86135ed9c2a515aaae0e9a208133897269220f30870006": (
        "1faeb0ee2ca2cd52f0aa3966578344f24e69b742c4ab37ab1123301219c70599b7c373ad4b3ad67b"
    ),
    "48df73208cdc63d716752df7794807b1b2a80794a2433455": (
        "2bf7d09079bc0b904c711a0b0e4a70ca8ea892d9566f03f8b77a140819f39ef045103e785e1df8c2"
    ),
    "b99de8168e8c13ea4aef66bdb93133dff5d57e9837ff6ccb": (
        "dab54ba67bec7bad10eb5141ce3344a4c9d5ebd5c3d35b664b01098842a618390619b86e00850b2e"
    ),
}


def words_of(data):
    return [word for (word,) in struct.iter_unpack("<I", data)]


def bytes_of(words):
    return struct.pack(f"<{len(words)}I", *words)


@pytest.mark.parametrize(("key", "block", "cipher"), FIPS_197)
def test_aes_gives_the_standards_examples_in_both_places(key, block, cipher):
    aes, given, made = Aes(hexes(key)), words_of(hexes(block) * 2), []

    async def bench(context):
        for cycle in range(Aes.FIRST_OUT + 8):
            context.set(aes.i, given[(cycle - Aes.FIRST_IN) % 8])
            made.append(context.get(aes.o))
            await context.tick()

    simulate(aes, bench)
    assert bytes_of(made[Aes.FIRST_OUT :]) == hexes(cipher) * 2


def through(key, messages):
    """Each is (opening, nonce, length, blocks). Returns what comes after each first block."""
    ccm, results = Ccm(key), []

    async def bench(context):
        for opening, nonce, length, blocks in messages:
            header = b"\x39" + nonce + length.to_bytes(2)
            given, made = words_of(header + blocks), []
            context.set(ccm.opening, opening)
            for _ in range(Aes.PERIOD * (len(blocks) // 16 + 2) + 16):
                context.set(ccm.i.valid, bool(given))
                context.set(ccm.i.payload, given[0] if given else 0)
                *_, ready, valid, item = await context.tick().sample(
                    ccm.i.ready, ccm.o.valid, ccm.o.payload
                )
                given = given[ready:]
                made += [item.word] * valid
                if valid and item.last:
                    break
            assert bytes_of(made[:4]) == header
            results.append(bytes_of(made[4:]))

    simulate(ccm, bench)
    return results


def test_ccm_gives_nists_vectors():
    sealed = through(VADT_KEY, [(0, VADT_NONCE, 24, hexes(x) + bytes(24)) for x in VADT])
    assert [(x[:24] + x[32:]).hex() for x in sealed] == list(VADT.values())
    opened = through(VADT_KEY, [(1, VADT_NONCE, 24, x) for x in sealed])
    assert opened == [hexes(x) + bytes(24) for x in VADT]


@pytest.mark.parametrize("length", [0, 16, 48, 272])
def test_ccm_agrees_with_openssl_and_notices_a_changed_bit(length):
    dice = random.Random(length)
    key, nonce, plain = (dice.randbytes(n) for n in (16, 13, length))
    sealed = AESCCM(key).encrypt(nonce, plain, None)
    changed = bytes([sealed[0] ^ 1]) + sealed[1:]
    messages = [(0, plain + bytes(16)), (1, sealed), (1, changed)]
    made, opened, refused = through(key, [(way, nonce, length, x) for way, x in messages])
    assert (made, opened) == (sealed, plain + bytes(16))
    assert any(refused[-16:])


def test_only_a_living_oscillator_seeds_and_one_sample_changes_everything(monkeypatch):
    monkeypatch.setattr(randomness, "_SEEDING_EDGES", 64)

    def outcome(samples):
        source, drawn = randomness.Randomness(), []

        async def bench(context):
            for sample in samples:
                context.set(source.noise, sample)
                await context.tick()
                drawn.append((context.get(source.seeded), context.get(source.byte)))

        simulate(source, bench)
        return drawn[-1][0], bytes(byte for _, byte in drawn[-12:])

    steady = [n // 2 % 2 for n in range(600)]
    assert not outcome([0] * 600)[0] and not outcome([1] * 600)[0]
    runs = [outcome([*steady[:n], 1 - steady[n], *steady[n + 1 :]]) for n in range(8)]
    assert all(seeded for seeded, _ in runs) and len(set(runs)) == 8
