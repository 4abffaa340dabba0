# What every kit's build.tcl does alike, from a block design named `system` to a checked route.

# `error` would bury the cause under a trace of the script.
proc fail {cause} {
    puts "ERROR: $cause"
    exit 1
}

# `settings` has names without their CONFIG., each with a value.
proc configure {object settings} {
    foreach {name value} $settings {
        lappend properties CONFIG.$name $value
    }
    set_property -dict $properties $object
}

proc add_ip {kind name {settings {}}} {
    set versions [lsort -dictionary [get_ipdefs xilinx.com:ip:${kind}:*]]
    set cell [create_bd_cell -type ip -vlnv [lindex $versions end] $name]
    if {[llength $settings]} {
        configure $cell $settings
    }
    return $cell
}

proc join_pins {driver args} {
    foreach pin $args {
        connect_bd_net [get_bd_pins $driver] [get_bd_pins $pin]
    }
}

proc join_buses {master slave} {
    connect_bd_intf_net [get_bd_intf_pins $master] [get_bd_intf_pins $slave]
}

proc map_segment {master segment offset bytes} {
    assign_bd_address -offset [format 0x%llx $offset] -range [format 0x%llx $bytes] \
        -target_address_space [get_bd_addr_spaces $master] [get_bd_addr_segs $segment]
}

# It returns with the routed design open, and only if that meets timing.
proc route_system {} {
    validate_bd_design
    save_bd_design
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
}
