#!/bin/sh
# Export the tiny core and a model, by default the demo, into a folder, and build `generate` there.
set -eu
source=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)
library=$source/../../export/c
folder=${1:?usage: build.sh FOLDER [MODEL]}
shift

tercet verilog --config tiny --output="$folder"
tercet export --config tiny --output="$folder" -- "$@"
verilator=$(tercet doctor --where verilator)
compiler=$(tercet doctor --where c++)
runtime=$("$verilator" --getenv VERILATOR_ROOT)/include

CDPATH= cd -- "$folder"
"$verilator" --cc --quiet -Wall --output-split 0 -Mdir verilated tercet_core.vlt tercet_core.v
for name in generate tercet; do
    "$compiler" -x c -std=c99 -Wall -Wextra -Werror -pedantic -I. -c "$library/$name.c"
done

# Verilator's makefiles refuse paths with spaces, and one file compiles sooner than many.
printf '#include "%s"\n' verilated/*.cpp verilated.cpp verilated_threads.cpp verilated_port.cpp > port.cpp
"$compiler" -std=gnu++17 -w "${OPTIMISE:--O1}" -I. -Iverilated -I"$runtime" -I"$runtime/vltstd" \
    -I"$source" -I"$library" -c port.cpp
"$compiler" port.o generate.o tercet.o -pthread -o generate
