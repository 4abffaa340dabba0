# From the Verilog to tercet.bit.bin:  vivado -mode batch -source build.tcl

cd [file dirname [file normalize [info script]]]
source flow.tcl
file delete tercet.bit.bin

set boards [get_board_parts -quiet -latest_file_version xilinx.com:kv260_som:*]
if {![llength $boards]} {
    fail "Vivado does not know the KV260: add the Kria devices with its installer"
}
create_project -force -part xck26-sfvc784-2LV-c tercet vivado
set_property board_part [lindex $boards 0] [current_project]
add_files @TOP@.v
add_files -fileset constrs_1 tercet.xdc
update_compile_order -fileset sources_1

source block_design.tcl
route_system

write_bitstream -force tercet.bit
# Linux's FPGA manager takes the configuration words without the header.
write_cfgmem -force -format bin -interface SMAPx32 -disablebitswap -loadbit {up 0x0 tercet.bit} tercet.bit.bin
