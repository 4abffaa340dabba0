# From the Verilog to tercet.bit:  vivado -mode batch -source build.tcl

cd [file dirname [file normalize [info script]]]
source flow.tcl
source pcie.tcl
file delete tercet.bit

find_board_files TiferKing/ypcb_00338_1p1_hack ypcb003381p1/1.0 mig_01.prj
set placements [list [place_port oscillator default_50mhz_clk0]]
# XDMA's own constraints put the lanes a quad too low. In this order each finds its site free.
for {set lane 0} {$lane < 8} {incr lane} {
    set cell "\[get_cells -hierarchical -filter {NAME =~ *pipe_lane?$lane?.*gtxe2_channel_i}\]"
    lappend placements "set_property LOC GTXE2_CHANNEL_X0Y[expr {23 - $lane}] $cell"
}
create_card_project xc7k480tffg1156-2 $placements

source block_design.tcl
check_clock
route_system

# Each DDR3's reset pin lies in a data byte group, so MIG gives it an input delay that nothing feeds.
set_property SEVERITY Warning [get_drc_checks REQP-83]
write_bitstream -force tercet.bit
