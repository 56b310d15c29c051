# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a guest needs until it has mounted its root.

# module_files SYSTEM RELEASE MODULE...
#
# Prints the files of a kernel's modules, each after those that it needs.
module_files() {
	modprobe -d "$1" -S "$2" --show-depends -a "${@:3}" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}

unpacked() { if [[ $1 = *.xz ]]; then xz -dc "$1"; else cat "$1"; fi; }

# initramfs SYSTEM RELEASE [MODULES]
#
# Prints an initramfs for the kernel whose modules are below SYSTEM. The guest has
# the directory MODULES in place of its own /usr/lib/modules.
initramfs() {
	local tree files file count=10
	tree=$(mktemp -d)
	mkdir "$tree"/{bin,dev,modules,root,base}
	files=$(module_files "$1" "$2" 9pnet_virtio 9p)
	for file in $files; do
		((++count))
		unpacked "$file" >"$tree/modules/$count.ko"
		# This drops the signature, which takes an emulator a second to check.
		strip --strip-debug "$tree/modules/$count.ko"
	done
	cp /usr/bin/busybox "$tree/bin"
	for file in cat chroot cp insmod ln mkdir mount reboot sync umount; do
		ln -s busybox "$tree/bin/$file"
	done
	cp "$TOP/scripts/guest/init" "$tree"
	[ $# -lt 3 ] || echo "$3" >"$tree/own-modules"
	(cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0)
}
