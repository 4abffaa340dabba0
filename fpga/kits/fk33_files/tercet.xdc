# CLKREQ#, which the board files leave out.
set_property -dict {PACKAGE_PIN BE25 IOSTANDARD LVCMOS18} [get_ports pcie_clkreq*]

# Vivado times the chip at 0.85 V, which the card's core rail may not reach: see README.md.
set_clock_uncertainty -setup @MARGIN_NS@ [get_clocks -of_objects [get_pins system_i/clock/clk_out1]]

# The HBM's monitor brings a debug hub, and Vivado cannot choose a clock for it.
set_property C_CLK_INPUT_FREQ_HZ 100000000 [get_debug_cores dbg_hub]
connect_debug_port dbg_hub/clk [get_nets -of_objects [get_pins system_i/hbm_clock/clk_out1]]

set_property BITSTREAM.CONFIG.OVERTEMPSHUTDOWN ENABLE [current_design]
