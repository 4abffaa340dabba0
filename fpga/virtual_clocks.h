// One cycle of a board's system clock, and with DDR3 at 1:4 the two of its PHY's.

#pragma once

#include "Vtop.h"

inline void cycle(Vtop& top) {
    auto set = [&](CData& clock, bool level) {
        clock = level;
        top.eval();
    };
#if CROSSED
    const bool apart = top.placement & 1;  // see Placement in protocol.py
    top.phy_clk = 0;
    set(top.clk, 0);
    top.phy_clk = !apart;
    set(top.clk, 1);
    if (apart) set(top.phy_clk, 1);
    set(top.phy_clk, 0);
    set(top.phy_clk, 1);
#else
    set(top.clk, 0);
    set(top.clk, 1);
#endif
}

inline void reset(Vtop& top, [[maybe_unused]] int placement) {
#if CROSSED
    top.placement = placement;
#endif
    top.rst = 1;
}
