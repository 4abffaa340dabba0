# From the Verilog to tercet.bit:  vivado -mode batch -source build.tcl

cd [file dirname [file normalize [info script]]]
source flow.tcl
source pcie.tcl
file delete tercet.bit

find_board_files d953i/SQRL_FK33 board_files/sqrl_fk33/1.1
foreach lane {0 1 2 3} {
    foreach way {rx tx} {
        lappend placements [place_port pcie_${way}p\[$lane\] pcie_$way${lane}_p]
    }
}
create_card_project xcvu33p-fsvh2104-2L-e $placements

source block_design.tcl
check_clock
route_system

write_bitstream -force tercet.bit
