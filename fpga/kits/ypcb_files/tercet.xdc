# MIG constrains its own pins and clocks, and the clock wizard its input.
set_property IOSTANDARD LVCMOS18 [get_ports oscillator]

set_property CFGBVS GND [current_design]
set_property CONFIG_VOLTAGE 1.8 [current_design]
set_property BITSTREAM.CONFIG.UNUSEDPIN PULLNONE [current_design]
set_property BITSTREAM.CONFIG.OVERTEMPPOWERDOWN ENABLE [current_design]
