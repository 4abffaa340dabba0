#!/usr/bin/env tclsh
# Stands in for Vivado. It prints each command that it is given, with tabs between the words, and
# any other is an error. MOCK_* variables set the properties that a script reads.

proc note {args} {
    puts [join [lmap word $args {regsub -all {\s+} [string trim $word] " "}] \t]
}

foreach name {
    add_files apply_bd_automation assign_bd_address connect_bd_intf_net connect_bd_net
    create_bd_design create_project generate_target launch_runs make_wrapper open_run
    report_timing_summary report_utilization save_bd_design set_property update_compile_order
    validate_bd_design wait_on_run write_bitstream
} {
    interp alias {} $name {} note $name
}

foreach name {
    current_fileset current_project get_bd_addr_segs get_bd_addr_spaces get_bd_intf_pins get_bd_pins
    get_board_parts get_files get_ipdefs get_runs get_timing_paths
} {
    proc $name {args} {lindex $args end}
}

proc create_bd_cell {args} {
    note create_bd_cell {*}$args
    lindex $args end
}

proc get_property {name object} {
    return $::env(MOCK_[lindex [split $name _] end])
}

proc write_cfgmem {args} {
    close [open [lindex $args end] w]
}

source [lindex $argv end]
