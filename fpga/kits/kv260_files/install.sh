#!/bin/sh
# On the board, as root: install the firmware for xmutil, and reserve its memory from the next boot.
# With DESTDIR set, that folder stands for /.
set -eu
root=${DESTDIR:+$(CDPATH= cd -- "$DESTDIR" && pwd)}
CDPATH= cd -- "$(dirname -- "$0")"

fail() {
    echo "install.sh: $1" >&2
    exit 1
}

[ -f tercet.bit.bin ] || fail "there is no tercet.bit.bin: run build.tcl in Vivado first"
[ -w "$root/boot/firmware" ] || fail "cannot write to $root/boot/firmware: run this on the board, with sudo"
command -v fdtoverlay > /dev/null || fail "there is no fdtoverlay: apt install device-tree-compiler"

# Ubuntu's boot script takes this tree in place of its own. Add to one that is there already.
override=$root/boot/firmware/user-override.dtb
tree=$root/sys/firmware/fdt
[ ! -f "$override" ] || tree=$override

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$tree" "$work/old.dtb"
# Older trees name the module, and newer ones the carrier card.
fdtget "$work/old.dtb" / compatible | grep -q -e k26 -e kv260 ||
    fail "$tree is not the device tree of a Kria KV260"
dtc -q -@ -I dts -O dtb -o "$work/tercet.dtbo" tercet.dtso
dtc -q -I dts -O dtb -o "$work/memory.dtbo" tercet-memory.dtso
fdtoverlay -i "$work/old.dtb" -o "$work/new.dtb" "$work/memory.dtbo"

firmware=$root/lib/firmware/xilinx/tercet
mkdir -p "$firmware" "$root/etc/modules-load.d" "$root/etc/modprobe.d"
cp tercet.bit.bin shell.json "$work/tercet.dtbo" "$firmware"
# The UIO driver learns its `compatible` from an option, so no device can make Linux load it.
printf '%s\n' u-dma-buf uio_pdrv_genirq > "$root/etc/modules-load.d/tercet.conf"
echo 'options uio_pdrv_genirq of_id=generic-uio' > "$root/etc/modprobe.d/tercet.conf"

if [ -f "$override" ] && ! fdtget "$override" /tercet-buffer size > /dev/null 2>&1; then
    cp "$override" "$override.before-tercet"
fi
# Half a tree would not boot.
cp "$work/new.dtb" "$override.new"
sync "$override.new"
mv "$override.new" "$override"
echo "Installed. Reboot, then: sudo xmutil unloadapp; sudo xmutil loadapp tercet"
