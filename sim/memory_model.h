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

template <int PortBytes>
class MemoryModel {
public:
    MemoryModel(uint8_t* bytes, uint64_t size, double rate, unsigned latency)
        : bytes_(bytes), size_(size), rate_(int64_t(rate * kUnit + 0.5)), latency_(latency) {}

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
    template <class Top, class OnWrite>
    void step(Top& top, OnWrite on_write) {
        ++cycle_;
        const uint32_t dice = stall_threshold_ ? random_() : ~0u;
        const auto stalled = [&](int channel) { return (dice >> 8 * channel & 255) < stall_threshold_; };

        credit_ += rate_;
        const bool moved = move_beat(top, stalled(0), on_write);
        if (!moved && (credit_ > kBeat)) credit_ = kBeat;

        top.m_axi_bvalid = !acknowledgements_.empty() && acknowledgements_.front().due <= cycle_ && !stalled(1);
        if (top.m_axi_bvalid) {
            top.m_axi_bresp = acknowledgements_.front().response;
            acknowledgements_.pop_front();
        }
        top.m_axi_awready = has_room() && !stalled(2);
        if (top.m_axi_awvalid && top.m_axi_awready) accept(top.m_axi_awaddr, top.m_axi_awlen, true);
        top.m_axi_arready = has_room() && !stalled(3);
        if (top.m_axi_arvalid && top.m_axi_arready) accept(top.m_axi_araddr, top.m_axi_arlen, false);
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

    void accept(uint64_t address, unsigned extra_beats, bool write) {
        const uint64_t end = address + (extra_beats + 1) * PortBytes;
        const bool valid = end <= size_ && address % PortBytes == 0 && address >> 12 == (end - 1) >> 12;
        // A write pays its latency between its data and its acknowledgement.
        bursts_.push_back({address, cycle_ + (write ? 1 : latency_), extra_beats + 1, write, valid ? kOkay : kDecodeError});
    }

    template <class Top, class OnWrite>
    bool move_beat(Top& top, bool stalled, OnWrite on_write) {
        top.m_axi_rvalid = top.m_axi_wready = 0;
        if (bursts_.empty() || bursts_.front().due > cycle_ || credit_ < kBeat || stalled) return false;
        Burst burst = bursts_.front();
        const uint64_t address = burst.address + beat_ * PortBytes;
        const bool last = beat_ + 1 == burst.beats, valid = burst.response == kOkay;
        if (burst.write) {
            if (!top.m_axi_wvalid) return false;
            top.m_axi_wready = 1;
            const auto* data = reinterpret_cast<const uint8_t*>(&top.m_axi_wdata);
            const auto* strobe = reinterpret_cast<const uint8_t*>(&top.m_axi_wstrb);
            for (int k = 0; valid && k < PortBytes; ++k) {
                if (!(strobe[k / 8] >> k % 8 & 1)) continue;
                bytes_[address + k] = data[k];
                on_write(address + k, data[k]);
            }
        } else {
            top.m_axi_rvalid = 1;
            top.m_axi_rlast = last;
            top.m_axi_rresp = burst.response;
            if (valid) std::memcpy(static_cast<void*>(&top.m_axi_rdata), bytes_ + address, PortBytes);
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
    const int64_t rate_;
    const unsigned latency_;
    std::deque<Burst> bursts_, acknowledgements_;
    uint64_t cycle_ = 0;
    int64_t credit_ = 0;
    unsigned beat_ = 0;
    uint32_t stall_threshold_ = 0;
    std::mt19937 random_;
};
