# What both cards have alike: their board files, XDMA, and the core with its clock and registers.

# The folder `within` a clone of `repository`, which lies here unless BOARD_FILES names it.
proc find_board_files {repository within args} {
    set clone [file tail $repository]
    if {[info exists ::env(BOARD_FILES)]} {
        set clone $::env(BOARD_FILES)
    }
    set ::board_files [file normalize [file join $clone $within]]
    foreach name [list part0_pins.xml {*}$args] {
        if {![file isfile [file join $::board_files $name]]} {
            fail "There is no $name in $::board_files: run `git clone https://github.com/$repository`\
                in the kit's folder, or set BOARD_FILES to a clone's full path"
        }
    }
}

proc read_board_file {name} {
    set file [open [file join $::board_files $name]]
    set text [read $file]
    close $file
    return $text
}

proc write_file {path text} {
    set file [open $path w]
    puts $file $text
    close $file
}

# The constraint that puts a port on the pin of this name in the board files.
proc place_port {port name} {
    if {![regexp "<pin \[^>\]*name *=\"$name\"\[^>\]*loc *=\"(\\w+)\"" [read_board_file part0_pins.xml] -> pin]} {
        fail "The board files in $::board_files have no pin $name"
    }
    return "set_property PACKAGE_PIN $pin \[get_ports {$port}\]"
}

# `placements` are constraints. Those of the slot's clock and reset are added.
proc create_card_project {part placements} {
    if {![llength [get_parts -quiet $part]]} {
        fail "Vivado does not know the $part: add its family with the installer, which needs a paid edition"
    }
    lappend placements [place_port pcie_refclk_clk_p* pcie_mgt_clkp] [place_port pcie_perstn pcie_perstn_rst]
    create_project -force -part $part tercet vivado
    write_file vivado/pins.xdc [join $placements \n]
    add_files @TOP@.v
    add_files @SHELL@.v
    foreach file {vivado/pins.xdc card.xdc tercet.xdc} {
        add_files -fileset constrs_1 $file
        # They name cells that only synthesis makes.
        set_property USED_IN_SYNTHESIS false [get_files [file tail $file]]
    }
    update_compile_order -fileset sources_1
}

proc add_input {name pin args} {
    set port [create_bd_port -dir I {*}$args $name]
    connect_bd_net $port [get_bd_pins $pin]
    return $port
}

proc add_bus_port {name mode kind pin} {
    set port [create_bd_intf_port -mode $mode -vlnv xilinx.com:interface:${kind}_rtl:1.0 $name]
    connect_bd_intf_net $port [get_bd_intf_pins $pin]
    return $port
}

proc add_clock_port {name pin mhz} {
    configure [add_bus_port $name Slave diff_clock $pin] [list FREQ_HZ ${mhz}000000]
}

# `link` has the card's own settings. The stock driver must know the device ID among them.
proc add_xdma {link} {
    add_ip util_ds_buf slot_clock {C_BUF_TYPE IBUFDSGTE}
    add_clock_port pcie_refclk slot_clock/CLK_IN_D 100
    set xdma [add_ip xdma xdma {mode_selection Advanced}]
    configure $xdma $link
    # Linux's serial driver would probe a card of the default class.
    configure $xdma {
        xdma_axi_intf_mm AXI_Memory_Mapped  xdma_rnum_chnl 1  xdma_wnum_chnl 1  cfg_mgmt_if false
        axilite_master_en true  axilite_master_size 128  axilite_master_scale Kilobytes
        pciebar2axibar_axil_master 0x00000000
        pf0_class_code_base 12  pf0_class_code_sub 00  pf0_class_code_interface 00
    }
    # With its default of 32 reads from the host under way, XDMA overruns its own buffer when the
    # memory keeps it waiting, and writes wrong data until the card is loaded again.
    configure $xdma {xdma_rnum_rids 8}
    configure [add_input pcie_perstn xdma/sys_rst_n -type rst] {POLARITY ACTIVE_LOW}
    add_bus_port pcie Master pcie_7x_mgt xdma/pcie_mgt
    # The host polls.
    add_ip xlconstant low {CONST_VAL 0}
    join_pins low/dout xdma/usr_irq_req
}

# `source` has the settings of the clock's input. `slaves` counts those in the user BAR.
# The core's clock does not come from the memory, so registers answer even if that never starts.
proc add_core {source slaves} {
    create_bd_cell -type module -reference @SHELL@ card
    add_ip clk_wiz clock [list {*}$source CLKOUT1_REQUESTED_OUT_FREQ @MHZ@]
    add_ip proc_sys_reset reset
    add_ip smartconnect control [list NUM_SI 1 NUM_MI $slaves NUM_CLKS 2]
    join_pins clock/clk_out1 card/clk reset/slowest_sync_clk control/aclk
    join_pins clock/locked reset/dcm_locked
    join_pins xdma/axi_aclk control/aclk1
    join_pins xdma/axi_aresetn reset/ext_reset_in
    join_pins reset/peripheral_reset card/rst
    join_pins reset/interconnect_aresetn control/aresetn

    join_buses xdma/M_AXI_LITE control/S00_AXI
    join_buses control/M00_AXI card/s_axil
    map_segment xdma/M_AXI_LITE card/s_axil/reg0 0 0x1000
}

# The crossbar of the DMA. It stays in reset with the core, so an early transfer only waits.
proc add_crossbar {masters slaves clocks} {
    add_ip smartconnect crossbar [list NUM_SI $masters NUM_MI $slaves NUM_CLKS $clocks]
    join_pins clock/clk_out1 crossbar/aclk
    join_pins xdma/axi_aclk crossbar/aclk1
    join_pins card/memory_resetn crossbar/aresetn
    join_buses xdma/M_AXI crossbar/S00_AXI
}

# The host turns cycles into time by clock_mhz, and the wizard makes only the nearest clock that it can.
proc check_clock {} {
    validate_bd_design
    set made [expr {[get_property CONFIG.FREQ_HZ [get_bd_pins clock/clk_out1]] / 1e6}]
    if {abs($made / @MHZ@ - 1) > 0.005} {
        fail "The clock wizard makes $made MHz, not @MHZ@: write the kit again with --set clock_mhz=$made"
    }
}
