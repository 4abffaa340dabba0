# XDMA, the core and both DDR3 channels. build.tcl sources this in an open project.

create_bd_design system

# Gen1 halves the clock of XDMA, for a build in which that misses timing.
if {[info exists ::env(PCIE_GEN1)]} {
    set speed {pl_link_cap_max_link_speed 2.5_GT/s axisten_freq 125 pf0_device_id 7018}
} else {
    set speed {pl_link_cap_max_link_speed 5.0_GT/s axisten_freq 250 pf0_device_id 7028}
}
add_xdma [list pl_link_cap_max_link_width X8 axi_data_width 128_bit {*}$speed]
join_pins slot_clock/IBUF_OUT xdma/sys_clk

add_core {PRIM_SOURCE Single_ended_clock_capable_pin PRIM_IN_FREQ 50 USE_RESET false} 1
add_input oscillator clock/clk_in1 -type clk -freq_hz 50000000

# The board files' controllers have ECC, which makes partial writes without mask pins.
# With the row above the bank, a long read opens its next row in another bank.
set project [string map {BANK_ROW_COLUMN ROW_BANK_COLUMN} [read_board_file mig_01.prj]]
if {[regexp -all {<ECC>Enabled</ECC>} $project] != 2} {
    fail "mig_01.prj in $board_files does not have two controllers with ECC"
}
set mig [add_ip mig_7series mig]
write_file [file join [get_property IP_DIR [get_ips [get_property CONFIG.Component_Name $mig]]] mig.prj] $project
configure $mig {BOARD_MIG_PARAM Custom RESET_BOARD_INTERFACE Custom XML_INPUT_FILE mig.prj}
join_pins reset/peripheral_aresetn mig/sys_rst

# Each controller has a clock of its own, and the crossbar takes a beat a cycle across to either.
add_crossbar 3 2 4
foreach n {0 1} {
    add_bus_port ddr3_$n Master ddrx mig/C${n}_DDR3
    add_clock_port ddr3_clock$n mig/C${n}_SYS_CLK 200
    add_ip proc_sys_reset mig_reset$n
    join_pins mig/c${n}_ui_clk mig_reset$n/slowest_sync_clk crossbar/aclk[expr {$n + 2}]
    join_pins mig/c${n}_ui_clk_sync_rst mig_reset$n/ext_reset_in
    join_pins mig/c${n}_mmcm_locked mig_reset$n/dcm_locked
    join_pins mig_reset$n/peripheral_aresetn mig/c${n}_aresetn
    join_pins mig/c${n}_init_calib_complete card/calibrated$n
    join_buses card/m_axi$n crossbar/S0[expr {$n + 1}]_AXI
    join_buses crossbar/M0${n}_AXI mig/S${n}_AXI
}
foreach n {0 1} {
    foreach master {xdma/M_AXI card/m_axi0 card/m_axi1} {
        map_segment $master mig/c${n}_memmap/c${n}_memaddr [expr {$n * @CHANNEL_BYTES@}] @CHANNEL_BYTES@
    }
}
