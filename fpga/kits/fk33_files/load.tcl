# Load tercet.bit through the card's USB port:  vivado -mode batch -source load.tcl

cd [file dirname [file normalize [info script]]]
source flow.tcl
if {![file isfile tercet.bit]} {
    fail "There is no tercet.bit: run build.tcl first"
}

# The dies are early, and Vivado would refuse a bitstream for the production part.
set_param xicom.use_bitstream_version_check false
open_hw_manager
connect_hw_server
open_hw_target
set chip [get_hw_devices -quiet xcvu33p*]
if {[llength $chip] != 1} {
    fail "The first JTAG cable does not lead to one XCVU33P: unplug the other cables"
}
set_property PROGRAM.FILE tercet.bit $chip
program_hw_devices $chip
