# The design has no pins, and the processor's own constraints define its one clock.
# Nothing drives the fan's pin either, so let the chip protect itself.
set_property BITSTREAM.CONFIG.OVERTEMPSHUTDOWN ENABLE [current_design]
