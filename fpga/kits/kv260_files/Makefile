# The C host. `tercet export --config @TOP@.toml -o .` writes tercet_model.h.
CFLAGS ?= -O2 -Wall -Wextra

generate: generate.c tercet.c tercet_uio.c tercet.h tercet_port.h tercet_core.h tercet_model.h
	$(CC) -std=c99 $(CFLAGS) $(filter %.c,$^) $(LDFLAGS) -o $@
