# XDMA, the core, the HBM and the voltage monitor. build.tcl sources this in an open project.

create_bd_design system

add_xdma {
    pcie_blk_locn PCIE4C_X1Y0  pl_link_cap_max_link_width X4  pl_link_cap_max_link_speed 8.0_GT/s
    axi_data_width 128_bit  axisten_freq 250  pf0_device_id 9034
}
join_pins slot_clock/IBUF_DS_ODIV2 xdma/sys_clk
join_pins slot_clock/IBUF_OUT xdma/sys_clk_gt
connect_bd_net [get_bd_pins low/dout] [create_bd_port -dir O pcie_clkreq]

# Every clock comes from XDMA's. With a wizard of its own, the HBM leaves clock_mhz free.
set from_xdma {PRIM_SOURCE No_buffer RESET_TYPE ACTIVE_LOW RESET_PORT resetn}
add_core $from_xdma 2
add_ip clk_wiz hbm_clock [list {*}$from_xdma CLKOUT1_REQUESTED_OUT_FREQ 100]
add_ip proc_sys_reset hbm_reset
join_pins xdma/axi_aclk clock/clk_in1 hbm_clock/clk_in1
join_pins xdma/axi_aresetn clock/resetn hbm_clock/resetn hbm_reset/ext_reset_in
join_pins hbm_clock/clk_out1 hbm_reset/slowest_sync_clk
join_pins hbm_clock/locked hbm_reset/dcm_locked

add_ip system_management_wiz monitor {
    INTERFACE_SELECTION Enable_AXI  DCLK_FREQUENCY 250  SEQUENCER_MODE Default  CHANNEL_ENABLE_VP_VN false
}
join_pins xdma/axi_aclk monitor/s_axi_aclk
join_pins xdma/axi_aresetn monitor/s_axi_aresetn
join_buses control/M01_AXI monitor/S_AXI_LITE
map_segment xdma/M_AXI_LITE monitor/S_AXI_LITE/Reg 0x10000 0x10000

set hbm [add_ip hbm hbm {USER_HBM_DENSITY 8GB USER_HBM_STACK 2 USER_MEMORY_DISPLAY 8192}]
set settings {
    USER_SWITCH_ENABLE_00 TRUE  USER_SWITCH_ENABLE_01 TRUE  USER_APB_EN false
    USER_HBM_REF_CLK_0 100  USER_HBM_REF_CLK_1 100  USER_APB_PCLK_0 100  USER_APB_PCLK_1 100
}
# A hot stack needs more refreshes.
for {set controller 0} {$controller < 16} {incr controller} {
    lappend settings USER_MC${controller}_REF_TEMP_COMP true
}
configure $hbm $settings
foreach stack {0 1} {
    join_pins hbm_clock/clk_out1 hbm/HBM_REF_CLK_$stack hbm/APB_${stack}_PCLK
    join_pins hbm_reset/peripheral_aresetn hbm/APB_${stack}_PRESET_N
    join_pins hbm/apb_complete_$stack card/calibrated$stack
    join_pins hbm/DRAM_${stack}_STAT_CATTRIP card/overheated$stack
}

# Each master is on the port of its own channel. The host's bursts join those of one in the shell.
for {set n 0} {$n < @CHANNELS@} {incr n} {
    set port [format %02d $n]
    join_pins clock/clk_out1 hbm/AXI_${port}_ACLK
    join_pins reset/peripheral_aresetn hbm/AXI_${port}_ARESET_N
    join_buses card/m_axi$n hbm/SAXI_$port
}
for {set n 0} {$n < @CHANNELS@} {incr n} {
    foreach port [lsort -unique [list $n @HOST_PORT@]] {
        map_segment card/m_axi$port [format hbm/SAXI_%02d/HBM_MEM%02d $port $n] \
            [expr {$n * @CHANNEL_BYTES@}] @CHANNEL_BYTES@
    }
}
add_crossbar 1 1 2
join_buses crossbar/M00_AXI card/s_axi
map_segment xdma/M_AXI card/s_axi/reg0 0 [expr {@CHANNELS@ * @CHANNEL_BYTES@}]
