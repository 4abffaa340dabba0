// Clocks a board's system, and plays the USB serial chip on its two UART pins.

#include <cstddef>
#include <cstdint>
#include <deque>

#include "virtual_clocks.h"

namespace {

constexpr int kFrameBits = 10;  // start, eight of data, stop

struct Board {
    VerilatedContext context;
    Vtop top{&context};
    std::deque<uint8_t> unsent;
    int sent_cycles = 0;       // into the byte at the front of `unsent`
    int received_cycles = -1;  // into the byte on `tx`, or -1 between bytes
    unsigned received = 0;

    void drive_rx() {
        top.rx = 1;
        if (unsent.empty()) return;
        const unsigned frame = 1u << (kFrameBits - 1) | unsent.front() << 1;
        top.rx = frame >> (sent_cycles / CYCLES_PER_BIT) & 1;
        if (++sent_cycles == kFrameBits * CYCLES_PER_BIT) {
            sent_cycles = 0;
            unsent.pop_front();
        }
    }

    // True when `received` has become a whole byte.
    bool sample_tx() {
        if (received_cycles < 0 && top.tx) return false;
        if (++received_cycles % CYCLES_PER_BIT != CYCLES_PER_BIT / 2) return false;
        if (received_cycles / CYCLES_PER_BIT < kFrameBits - 1) {
            received = received >> 1 | top.tx << 7;
            return false;
        }
        received_cycles = -1;
        return true;
    }
};

}  // namespace

extern "C" {

Board* board_new() { return new Board; }

void board_delete(Board* board) { delete board; }

void board_reset(Board* board, int placement) {
    reset(board->top, placement);
    for (int count = 0; count < 16; count++) cycle(board->top);
    board->top.rst = 0;
}

void board_send(Board* board, const uint8_t* bytes, size_t count) {
    board->unsent.insert(board->unsent.end(), bytes, bytes + count);
}

// Returns how many bytes the board sent, which is less than `cycles`.
size_t board_run(Board* board, size_t cycles, uint8_t* output, bool* busy) {
    size_t count = 0;
    *busy = false;
    while (cycles--) {
        board->drive_rx();
        cycle(board->top);
        if (board->sample_tx()) output[count++] = board->received;
        *busy |= board->top.busy;
    }
    return count;
}
}
