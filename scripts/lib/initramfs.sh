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

# initramfs SYSTEM RELEASE [MODULE...]
#
# Prints an initramfs for the kernel whose modules are below SYSTEM. It loads those for 9p, and
# the others that are named. The same files give the same bytes, so a saved guest outlasts a build.
initramfs() {
	local tree files file count=10
	tree=$(mktemp -d)
	mkdir "$tree"/{bin,dev,modules,root,base}
	files=$(module_files "$1" "$2" 9pnet_virtio 9p "${@:3}") || return
	for file in $files; do
		((++count))
		unpacked "$file" >"$tree/modules/$count.ko"
		# This drops the signature, which takes an emulator a second to check.
		strip --strip-debug "$tree/modules/$count.ko"
	done
	cp /usr/bin/busybox "$tree/bin"
	for file in chroot cp insmod ln mkdir mount reboot umount; do
		ln -s busybox "$tree/bin/$file"
	done
	install -m 755 "$TOP/tools/vm/agent/init" "$tree"
	install -m 755 "$TOP/build/vm/rpmu-agent" "$tree/agent"
	find "$tree" -exec touch -hd @0 {} +
	(cd "$tree" && find . | sort | cpio --quiet -o -H newc -R 0:0 --reproducible)
}
