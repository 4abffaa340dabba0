// Clocks a LiteX SoC, and plays the wire on its Ethernet PHY's two streams of bytes.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

#include "virtual_clocks.h"

namespace {

constexpr int kGapBytes = 12;

struct Board {
    VerilatedContext context;
    Vtop top{&context};
    std::deque<std::vector<uint8_t>> unsent;
    size_t sent = 0;  // bytes of the first of `unsent`
    int gap = 0;
    std::vector<uint8_t> frame;   // that the board is sending
    std::vector<uint8_t> output;  // whole frames, each after its length
    int phase = 0;                // of the byte clock, against the system's
    std::mt19937_64 jitter{uint64_t{std::random_device{}()} << 32 | std::random_device{}()};

    void tick() {
        top.noise = jitter() & 1;
        for (phase += BYTE_KHZ; phase >= SYSTEM_KHZ; phase -= SYSTEM_KHZ) {
            drive_rx();
            pulse(top.eth_clk);
            sample_tx();
        }
        cycle(top);
    }

    void pulse(CData& clock) {
        top.eval();
        clock = 1;
        top.eval();
        clock = 0;
    }

    void drive_rx() {
        top.rx_valid = top.rx_last = 0;
        if (gap) {
            gap--;
        } else if (!unsent.empty()) {
            top.rx_valid = 1;
            top.rx_data = unsent.front()[sent++];
            if (sent == unsent.front().size()) {
                top.rx_last = 1;
                unsent.pop_front();
                sent = 0;
                gap = kGapBytes;
            }
        }
    }

    // As on a wire, any pause ends the frame.
    void sample_tx() {
        if (top.tx_valid) {
            frame.push_back(top.tx_data);
        } else if (!frame.empty()) {
            output.push_back(frame.size());
            output.push_back(frame.size() >> 8);
            output.insert(output.end(), frame.begin(), frame.end());
            frame.clear();
        }
    }
};

}  // namespace

extern "C" {

Board* board_new() { return new Board; }

void board_delete(Board* board) { delete board; }

void board_reset(Board* board, int placement) {
    reset(board->top, placement);
    for (int cycle = 0; cycle < 64; cycle++) board->tick();
    board->top.rst = 0;
}

// One whole frame.
void board_send(Board* board, const uint8_t* bytes, size_t count) {
    board->unsent.emplace_back(bytes, bytes + count);
}

// Returns the bytes of the frames that the board finished.
size_t board_run(Board* board, size_t cycles, uint8_t* output, bool* busy) {
    *busy = false;
    board->output.clear();
    while (cycles--) {
        board->tick();
        *busy |= board->top.busy || board->top.rx_valid || board->top.tx_valid;
    }
    std::memcpy(output, board->output.data(), board->output.size());
    return board->output.size();
}
}
