#!/usr/bin/env tclsh
# Stands in for Vivado. It prints each command that it is given, with tabs between the words, and
# any other is an error. MOCK_* variables set the properties that a script reads.

proc note {args} {
    puts [join [lmap word $args {regsub -all {\s+} [string trim $word] " "}] \t]
}

foreach name {
    add_files apply_bd_automation assign_bd_address connect_bd_intf_net connect_bd_net
    connect_hw_server create_bd_design generate_target launch_runs make_wrapper open_hw_manager
    open_hw_target open_run program_hw_devices report_timing_summary report_utilization
    save_bd_design set_param set_property update_compile_order validate_bd_design wait_on_run
} {
    interp alias {} $name {} note $name
}

foreach name {
    current_fileset current_project get_bd_addr_segs get_bd_addr_spaces get_bd_intf_pins get_bd_pins
    get_board_parts get_drc_checks get_files get_hw_devices get_ipdefs get_ips get_runs get_timing_paths
} {
    proc $name {args} {lindex $args end}
}

foreach name {create_bd_cell create_bd_intf_port create_bd_port} {
    proc $name {args} "note $name {*}\$args; lindex \$args end"
}

proc create_project {args} {
    note create_project {*}$args
    file mkdir [lindex $args end]
}

proc get_parts {args} {
    lsearch -all -inline $::env(MOCK_PARTS) [lindex $args end]
}

proc get_property {name object} {
    return $::env(MOCK_[lindex [split $name _] end])
}

foreach name {write_bitstream write_cfgmem} {
    proc $name {args} {close [open [lindex $args end] w]}
}

source [lindex $argv end]
