# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Kernel trees: what they are, and how to give one its Rust metadata.

# The series that the module builds for, oldest first.
# shellcheck disable=SC2034
read -ra SUPPORTED_SERIES <"$(dirname "${BASH_SOURCE[0]}")/../../src/supported/kernels"

# The kernels that scripts/kernel can prepare.
kernel_names() { echo stock newest debug kasan ubuntu-like "${SUPPORTED_SERIES[@]/#/stock-}" "${SUPPORTED_SERIES[@]/#/debug-}"; }

check_kernel_name() {
	[[ $1 != *' '* && " $(kernel_names) " = *" $1 "* ]] || die "unknown kernel '$1'" "The kernels are: $(kernel_names)"
}

# option KDIR NAME
option() { sed -n "s/^CONFIG_$2=//p" "$1/include/config/auto.conf"; }

release_of() { sed -n 's/^#define UTS_RELEASE "\(.*\)"$/\1/p' "$1/include/generated/utsrelease.h"; }

series_of() { [[ $1 =~ ^[0-9]+\.[0-9]+ ]] && echo "${BASH_REMATCH[0]}"; }

has_metadata() { [ -r "$1/rust/libkernel.rmeta" ]; }

# Prints the version of a Debian package, and fails unless it is installed.
installed_version() {
	# shellcheck disable=SC2016 # dpkg expands it
	dpkg-query -W -f '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null |
		sed -n '/^not-installed\|^config-files/!s/^[^ ]* //p' | grep -m1 .
}

# Prints the version of the Debian package that KDIR is, and fails if it is none.
headers_version() {
	local package
	package=linux-headers-$(release_of "$1")
	[ "$1" -ef "/usr/src/$package" ] && installed_version "$package"
}

# untar_source DIR [TAR-OPTION...] <TARBALL
untar_source() { untar -I 'xz -T0' --no-same-owner --strip-components=1 -C "$@"; }

# source_tarball DEB
source_tarball() { dpkg-deb --fsys-tarfile "$1" | untar -O --wildcards './usr/src/linux-source-*.tar.xz'; }

# prepare_tree SOURCE HEADERS RELEASE DIR
#
# Makes DIR a tree to build modules for the kernel of HEADERS against, with Rust metadata.
prepare_tree() {
	local source=$1 headers=$2 release=$3 dir=$4
	local make=(make -C "$source" O="$dir" KERNELRELEASE="$release"
		RUSTC="${RUSTC:-rustc}" BINDGEN="${BINDGEN:-bindgen}")
	mkdir -p "$dir"
	cp "$headers"/{.config,Module.symvers} "$dir"
	"${make[@]}" rustavailable olddefconfig
	# Kconfig follows what the tools can do, and an option can change the layout of a struct.
	settings() { grep '^CONFIG_' "$1" | grep -vE '^[A-Z0-9_]*_VERSION(_TEXT)?='; }
	diff <(settings "$headers/.config") <(settings "$dir/.config") || {
		echo "with these tools, the options above differ from the kernel's"
		return 1
	}
	"${make[@]}" -j"$(nproc)" modules_prepare
}
