# What both cards have alike. build.tcl takes the pins from the board files.
create_clock -name pcie_refclk -period 10 [get_ports pcie_refclk_clk_p*]
set_property -dict {IOSTANDARD LVCMOS18 PULLUP true} [get_ports pcie_perstn]
set_false_path -from [get_ports pcie_perstn]

# The memory's status comes from its own clocks.
set_false_path -to [get_cells -hierarchical status_crossing_reg*]

set_property BITSTREAM.GENERAL.COMPRESS TRUE [current_design]
