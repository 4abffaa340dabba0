// The Verilated core with its memory, for sim/harness.py to drive through ctypes.

#include <array>
#include <memory>
#include <vector>

#include "Vtop.h"
#include "memory_model.h"
#include "verilated.h"
#if VM_COVERAGE
#include "verilated_cov.h"
#endif
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

// What happened, in order. Mirrored by EVENT in harness.py.
enum Kind : uint32_t { kResult, kWrite, kRetire };
struct Event {
    uint32_t kind, where, value, cycle, address;
};

// A core that answers no register access in this many cycles is broken.
constexpr int kPatience = 1000;

struct Model {
    VerilatedContext context;
    Vtop top{&context};
};

// To set up and write the coverage counters takes seconds, so there all harnesses take turns on
// one model, and its counts add up.
std::shared_ptr<Model> take_model() {
#if VM_COVERAGE
    static const auto only = std::make_shared<Model>();
    return only;
#else
    return std::make_shared<Model>();
#endif
}

// AXI_PORTS lists an AXI_PORT for each master.
auto ports_of(Vtop& top) { return std::array{AXI_PORTS}; }

struct Harness {
    const std::shared_ptr<Model> model = take_model();
    VerilatedContext& context = model->context;
    Vtop& top = model->top;
    const decltype(ports_of(top)) ports = ports_of(top);
    std::vector<MemoryModel<AXI_BYTES>> memories;
    std::vector<Event> events;
    bool recording = false;
    uint64_t cycle = 0, last_activity = 0;
    uint32_t retired = 0;
#if VM_TRACE
    VerilatedVcdC waves;
    uint64_t first_traced = 0, last_traced = 0;
#endif

    // Channels lie one after another. The ports of a single channel share it.
    Harness(uint8_t* bytes, uint64_t size, double rate, unsigned latency) {
        for (int k = 0; k < PORTS; ++k) {
            memories.emplace_back(bytes + k % CHANNELS * size, size, rate / PORTS, latency, LONGEST_BURST);
        }
        context.traceEverOn(VM_TRACE);
        top.s_axil_bready = top.s_axil_rready = 1;
        top.s_axil_wstrb = 15;
        reset();
    }

    void reset() {
        top.rst = 1;
        for (int k = 0; k < 4; ++k) {
            for (auto& memory : memories) {
                if (RESETS_MEMORY) memory.reset();
            }
            tick();
        }
        top.rst = 0;
    }

    void tick() {
        bool moved = false;
        for (int k = 0; k < PORTS; ++k) {
            memories[k].step(ports[k], [&](uint64_t address, uint8_t byte) {
                if (recording) note(kWrite, address * CHANNELS + k % CHANNELS, byte);
            });
            moved |= ports[k].rvalid || ports[k].wready;
        }
        settle(0);
        settle(1);
        ++cycle;
        if (moved || top.retired) last_activity = cycle;
        if (recording) record_results();
        if (top.retired) {
            ++retired;
            note(kRetire, 0, 0);
        }
    }

    void settle(bool clock) {
        top.clk = clock;
        top.eval();
#if VM_TRACE
        // A cycle is drawn as 10 ns.
        if (first_traced <= cycle && cycle < last_traced) waves.dump((2 * cycle + clock) * 5000);
#endif
    }

    void note(Kind kind, uint32_t where, uint32_t value, uint32_t element = 0) {
        events.push_back({kind, where, value, uint32_t(cycle), top.probe_address / WIDTH * WIDTH + element});
    }

    // The probe port is WIDTH sets of LANES words, then a valid bit for each, then the turn.
    void record_results() {
        constexpr uint32_t kWords = WIDTH * LANES;
        uint32_t words[kWords + kWords / 32 + 1] = {};
        std::memcpy(words, &top.probe, std::min(sizeof words, sizeof top.probe));
        const uint32_t turn = words[kWords + kWords / 32] >> kWords % 32;
        for (uint32_t k = 0; k < kWords; ++k) {
            if (words[kWords + k / 32] >> k % 32 & 1) note(kResult, turn * LANES + k % LANES, words[k], k / LANES);
        }
    }

    // Clock until the signal is high, and once more to complete its handshake.
    bool complete(const CData& signal) {
        for (int k = 0; k < kPatience; ++k) {
            const bool high = signal;
            tick();
            if (high) return true;
        }
        return false;
    }
};

}  // namespace

extern "C" {

Harness* harness_open(uint8_t* bytes, uint64_t size, double rate, unsigned latency) {
    return new Harness(bytes, size, rate, latency);
}

void harness_close(Harness* h) { delete h; }

void harness_reset(Harness* h) { h->reset(); }

void harness_stall(Harness* h, double share, uint32_t seed) {
    for (auto& memory : h->memories) memory.stall_randomly(share, seed++);
}

void harness_set_rate(Harness* h, unsigned port, double rate) { h->memories.at(port).set_rate(rate); }

void harness_place(Harness* h, uint64_t base) {
    for (auto& memory : h->memories) memory.place(base);
}

// Forget the events so far. Retirements are always kept; results and writes only if `everything`.
void harness_record(Harness* h, int everything) {
    h->events.clear();
    h->recording = everything;
    h->retired = 0;
    h->cycle = h->last_activity = 0;
}

uint64_t harness_events(Harness* h, const Event** events) {
    *events = h->events.data();
    return h->events.size();
}

int harness_write(Harness* h, uint32_t address, uint32_t value) {
    h->top.s_axil_awaddr = address;
    h->top.s_axil_wdata = value;
    h->top.s_axil_awvalid = h->top.s_axil_wvalid = 1;
    const bool taken = h->complete(h->top.s_axil_awready);
    h->top.s_axil_awvalid = h->top.s_axil_wvalid = 0;
    return taken && h->complete(h->top.s_axil_bvalid);
}

// The register's value, or -1.
int64_t harness_read(Harness* h, uint32_t address) {
    h->top.s_axil_araddr = address;
    h->top.s_axil_arvalid = 1;
    const bool taken = h->complete(h->top.s_axil_arready);
    h->top.s_axil_arvalid = 0;
    return taken && h->complete(h->top.s_axil_rvalid) ? int64_t(h->top.s_axil_rdata) : -1;
}

// Clock until the interrupt, for so many cycles, or until so many instructions have retired.
// Returns the interrupt.
int harness_run(Harness* h, uint64_t cycles, uint32_t retired) {
    while (cycles-- && !h->top.irq && h->retired < retired) h->tick();
    return h->top.irq;
}

uint32_t harness_retired(Harness* h) { return h->retired; }

uint64_t harness_cycle(Harness* h) { return h->cycle; }

// Cycles since the core last moved a beat or finished an instruction.
uint64_t harness_idle(Harness* h) { return h->cycle - h->last_activity; }

#if VM_TRACE
// Draw these cycles, counted from harness_record. The file is whole after harness_close.
void harness_trace(Harness* h, const char* path, uint64_t first, uint64_t last) {
    h->top.trace(&h->waves, 99);
    h->waves.open(path);
    h->first_traced = first;
    h->last_traced = last;
}
#endif

#if VM_COVERAGE
void harness_write_coverage(Harness* h, const char* path) { h->context.coveragep()->write(path); }
#endif
}
