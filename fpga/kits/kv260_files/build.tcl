# From the Verilog to tercet.bit.bin:  vivado -mode batch -source build.tcl

# `error` would bury the cause under a trace of the script.
proc fail {cause} {
    puts "ERROR: $cause"
    exit 1
}

cd [file dirname [file normalize [info script]]]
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

# Synthesised as a whole, so that the logic behind the open `probe` port is dropped.
set_property synth_checkpoint_mode None [get_files system.bd]
generate_target all [get_files system.bd]
make_wrapper -top -import -files [get_files system.bd]
set_property top system_wrapper [current_fileset]

set_property STEPS.SYNTH_DESIGN.ARGS.SHREG_MIN_SIZE @SHIFT_REGISTER@ [get_runs synth_1]
set_property strategy Performance_ExplorePostRoutePhysOpt [get_runs impl_1]
foreach run {synth_1 impl_1} {
    launch_runs $run
    wait_on_run $run
    if {[get_property PROGRESS [get_runs $run]] ne "100%"} {
        fail "$run failed: see vivado/tercet.runs/$run/runme.log"
    }
}

open_run impl_1
report_utilization -file utilisation.txt
report_timing_summary -file timing.txt
foreach check {setup hold} {
    set slack [get_property SLACK [get_timing_paths -$check]]
    if {$slack < 0} {
        fail "Timing was missed, with a $check slack of $slack ns: see timing.txt, and lower clock_mhz"
    }
}

write_bitstream -force tercet.bit
# Linux's FPGA manager takes the configuration words without the header.
write_cfgmem -force -format bin -interface SMAPx32 -disablebitswap -loadbit {up 0x0 tercet.bit} tercet.bit.bin
