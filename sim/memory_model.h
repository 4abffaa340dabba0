// External memory as the benchmarks define it (see docs/simulation.md).
//
// Reads and writes draw on one sustained rate, in whole beats and at least 64 bytes a burst.
// Every burst pays the latency, at most 16 are outstanding, and idle time earns one beat at most.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <type_traits>

// One AXI port of a Verilated design. Addresses have the type that their width gives them.
template <class Address>
struct AxiPort {
    const uint8_t &awvalid, &awlen, &wvalid, &arvalid, &arlen;
    const Address &awaddr, &araddr;
    uint8_t &awready, &wready, &bvalid, &bresp, &arready, &rvalid, &rlast, &rresp;
    const void *wdata, *wstrb;
    void* rdata;
};
#define AXI_PORT(top, p)                                                                          \
    AxiPort<std::decay_t<decltype(top.p##_araddr)>> {                                             \
        top.p##_awvalid, top.p##_awlen, top.p##_wvalid, top.p##_arvalid, top.p##_arlen,           \
        top.p##_awaddr, top.p##_araddr, top.p##_awready, top.p##_wready, top.p##_bvalid,          \
        top.p##_bresp, top.p##_arready, top.p##_rvalid, top.p##_rlast, top.p##_rresp,             \
        &top.p##_wdata, &top.p##_wstrb, &top.p##_rdata                                            \
    }

// One port's queue. Several may share the same bytes, each with a rate of its own.
template <int PortBytes>
class MemoryModel {
public:
    MemoryModel(uint8_t* bytes, uint64_t size, double rate, unsigned latency, unsigned longest_burst = 256)
        : bytes_(bytes), size_(size), latency_(latency), longest_burst_(longest_burst) {
        set_rate(rate);
    }

    void set_rate(double rate) { rate_ = int64_t(rate * kUnit + 0.5); }

    // The bus address of the first byte. Any other address gets an error.
    void place(uint64_t base) { base_ = base; }

    // Hold back each channel in this share of cycles, on top of the model.
    void stall_randomly(double share, uint32_t seed) {
        stall_threshold_ = uint32_t(share * 256);
        random_.seed(seed);
    }

    void reset() {
        bursts_.clear();
        acknowledgements_.clear();
        beat_ = 0;
    }

    // Set the slave's signals for the coming edge and carry out what that edge will transfer.
    // The core's outputs are registered, so they are already final.
    template <class Port, class OnWrite>
    void step(const Port& port, OnWrite on_write) {
        ++cycle_;
        const uint32_t dice = stall_threshold_ ? random_() : ~0u;
        const auto stalled = [&](int channel) { return (dice >> 8 * channel & 255) < stall_threshold_; };

        credit_ += rate_;
        const bool moved = move_beat(port, stalled(0), on_write);
        if (!moved && (credit_ > kBeat)) credit_ = kBeat;

        port.bvalid = !acknowledgements_.empty() && acknowledgements_.front().due <= cycle_ && !stalled(1);
        if (port.bvalid) {
            port.bresp = acknowledgements_.front().response;
            acknowledgements_.pop_front();
        }
        port.awready = has_room() && !stalled(2);
        if (port.awvalid && port.awready) accept(port.awaddr, port.awlen, true);
        port.arready = has_room() && !stalled(3);
        if (port.arvalid && port.arready) accept(port.araddr, port.arlen, false);
    }

private:
    static constexpr int64_t kUnit = 1000, kBeat = PortBytes * kUnit, kLeastCharge = 64 * kUnit;
    static constexpr size_t kOutstanding = 16;
    static constexpr uint8_t kOkay = 0, kDecodeError = 3;

    struct Burst {
        uint64_t address, due;
        unsigned beats;
        bool write;
        uint8_t response;
    };

    bool has_room() const { return bursts_.size() + acknowledgements_.size() < kOutstanding; }

    void accept(uint64_t bus_address, unsigned extra_beats, bool write) {
        const uint64_t address = bus_address - base_, end = address + (extra_beats + 1) * PortBytes;
        const bool valid = bus_address >= base_ && end <= size_ && address % PortBytes == 0 && address >> 12 == (end - 1) >> 12 &&
                           extra_beats < longest_burst_;
        // A write pays its latency between its data and its acknowledgement.
        bursts_.push_back({address, cycle_ + (write ? 1 : latency_), extra_beats + 1, write, valid ? kOkay : kDecodeError});
    }

    template <class Port, class OnWrite>
    bool move_beat(const Port& port, bool stalled, OnWrite on_write) {
        port.rvalid = port.wready = 0;
        if (bursts_.empty() || bursts_.front().due > cycle_ || credit_ < kBeat || stalled) return false;
        Burst burst = bursts_.front();
        const uint64_t address = burst.address + beat_ * PortBytes;
        const bool last = beat_ + 1 == burst.beats, valid = burst.response == kOkay;
        if (burst.write) {
            if (!port.wvalid) return false;
            port.wready = 1;
            const auto* data = static_cast<const uint8_t*>(port.wdata);
            const auto* strobe = static_cast<const uint8_t*>(port.wstrb);
            for (int k = 0; valid && k < PortBytes; ++k) {
                if (!(strobe[k / 8] >> k % 8 & 1)) continue;
                bytes_[address + k] = data[k];
                on_write(address + k, data[k]);
            }
        } else {
            port.rvalid = 1;
            port.rlast = last;
            port.rresp = burst.response;
            if (valid) std::memcpy(port.rdata, bytes_ + address, PortBytes);
        }
        credit_ -= kBeat;
        ++beat_;
        if (last) {
            credit_ -= std::max<int64_t>(0, kLeastCharge - burst.beats * kBeat);
            beat_ = 0;
            bursts_.pop_front();
            burst.due = cycle_ + latency_;
            if (burst.write) acknowledgements_.push_back(burst);
        }
        return true;
    }

    uint8_t* const bytes_;
    const uint64_t size_;
    const unsigned latency_, longest_burst_;
    std::deque<Burst> bursts_, acknowledgements_;
    uint64_t base_ = 0, cycle_ = 0;
    int64_t rate_ = 0, credit_ = 0;
    unsigned beat_ = 0;
    uint32_t stall_threshold_ = 0;
    std::mt19937 random_;
};
