# The processor, the core, and the wires between them. build.tcl sources this in an open project.

create_bd_design system
create_bd_cell -type module -reference @TOP@ core
add_ip proc_sys_reset reset
add_ip smartconnect control {NUM_SI 1 NUM_MI 1}

set processor [add_ip zynq_ultra_ps_e processor]
apply_bd_automation -rule xilinx.com:bd_rule:zynq_ultra_ps_e -config {apply_board_preset 1} $processor
# M_AXI_GP0 is HPM0_FPD, and S_AXI_GP2 to GP5 are HP0 to HP3. tercet.dtso repeats the widths.
set_property -dict {
    CONFIG.PSU__USE__M_AXI_GP0 1  CONFIG.PSU__MAXIGP0__DATA_WIDTH 128
    CONFIG.PSU__USE__M_AXI_GP1 0
    CONFIG.PSU__USE__M_AXI_GP2 0
    CONFIG.PSU__USE__S_AXI_GP2 1  CONFIG.PSU__SAXIGP2__DATA_WIDTH @PORT_BITS@
    CONFIG.PSU__USE__S_AXI_GP3 1  CONFIG.PSU__SAXIGP3__DATA_WIDTH @PORT_BITS@
    CONFIG.PSU__USE__S_AXI_GP4 1  CONFIG.PSU__SAXIGP4__DATA_WIDTH @PORT_BITS@
    CONFIG.PSU__USE__S_AXI_GP5 1  CONFIG.PSU__SAXIGP5__DATA_WIDTH @PORT_BITS@
    CONFIG.PSU__USE__IRQ0 1
    CONFIG.PSU__FPGA_PL0_ENABLE 1
    CONFIG.PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ @MHZ@
} $processor

# Linux sets the clock from tercet.dtso, so timing must be checked at no less than that.
set timed [get_property CONFIG.PSU__CRL_APB__PL0_REF_CTRL__ACT_FREQMHZ $processor]
if {$timed < 0.999 * @MHZ@} {
    error "The processor makes $timed MHz, not @MHZ@: write the kit again with --set clock_mhz=$timed"
}

join_pins processor/pl_clk0 core/clk control/aclk reset/slowest_sync_clk processor/maxihpm0_fpd_aclk
join_pins processor/pl_resetn0 reset/ext_reset_in
join_pins reset/peripheral_reset core/rst
join_pins reset/interconnect_aresetn control/aresetn
join_pins core/irq processor/pl_ps_irq0

join_buses processor/M_AXI_HPM0_FPD control/S00_AXI
join_buses control/M00_AXI core/s_axil
map_segment processor/Data core/s_axil/reg0 @REGISTERS@ 0x1000

# The core's masters already suit the HP ports, so no interconnect stands between them.
foreach port {0 1 2 3} {
    join_pins processor/pl_clk0 processor/saxihp${port}_fpd_aclk
    join_buses core/m_axi$port processor/S_AXI_HP${port}_FPD
    foreach half {LOW HIGH} {
        assign_bd_address -target_address_space [get_bd_addr_spaces core/m_axi$port] \
            [get_bd_addr_segs processor/SAXIGP[expr {$port + 2}]/HP${port}_DDR_$half]
    }
}
