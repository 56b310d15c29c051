# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
OUTPUT ?= $(CURDIR)/build/module/host
RUSTC ?= rustc
BINDGEN ?= bindgen
export RUSTC BINDGEN

# A module must be built with the compiler that built its kernel.
ifneq ($(shell grep -sx CONFIG_CC_IS_CLANG=y "$(KDIR)/include/config/auto.conf"),)
export LLVM ?= 1
endif

.PHONY: all module tools install uninstall deb demo check test test-one test-all stress mutants bench perf-tests \
	install-test lint format selftests html clean help

all: module
	@cp $(OUTPUT)/rpmu.ko rpmu.ko

module:
	@scripts/check-kernel "$(KDIR)"
	@tree=$$(scripts/metadata "$(KDIR)") && mkdir -p "$(OUTPUT)" && \
		$(MAKE) -C "$$tree" M="$(CURDIR)" MO="$(OUTPUT)" RUSTC="$(RUSTC)" BINDGEN="$(BINDGEN)" modules

tools:
	@scripts/tools

install:
	@scripts/install

uninstall:
	@scripts/install --remove

deb:
	@scripts/buildroot --packages scripts/config/deb.packages scripts/deb

demo:
	@scripts/demo

check:
	@scripts/buildroot scripts/check

test:
	@scripts/test

test-one:
	@scripts/test-one "$$TEST" "$$MACHINE" "$$KERNEL" "$$MODE"

test-all:
	@scripts/test --all

stress:
	@scripts/stress "$$SEED"

mutants:
	@scripts/mutants

bench:
	@scripts/bench

perf-tests:
	@scripts/perf-tests

install-test:
	@scripts/install-test

lint:
	@scripts/buildroot scripts/lint

format:
	@scripts/buildroot scripts/lint --format

selftests:
	@scripts/buildroot scripts/build selftests
	@echo "Copy build/kselftest to the host under test, and run run_kselftest.sh there as root."

html:
	@scripts/buildroot sphinx-build -qW -d build/doctrees Documentation build/html
	@echo "The manual is build/html/index.html."

clean:
	rm -rf build rpmu.ko

help:
	@echo 'make [KDIR=dir]    build rpmu.ko for that kernel tree (default: the running kernel)'
	@echo 'make tools         build the rpmu command and the selftests, with cargo'
	@echo 'make install       install what those two have built; takes DESTDIR and PREFIX'
	@echo 'make uninstall     remove it again'
	@echo 'make deb           build the Debian packages rpmu-dkms and rpmu into build/deb'
	@echo 'make demo          count, profile and show the socket wiring in QEMU'
	@echo 'make check         run rustfmt, Clippy and the unit tests of the crates; boots nothing'
	@echo 'make test          run the unit tests, KUnit suites and selftests in QEMU'
	@echo 'make test-one      run the selftest TEST=NAME in one guest; takes MACHINE, KERNEL and MODE'
	@echo 'make test-all      make test, and every other machine and kernel series'
	@echo 'make stress        NMIs at every instruction, random operations, KASAN; SEED=N replays'
	@echo 'make mutants       check that make test notices each of some planted mistakes'
	@echo 'make bench         compare instructions and register accesses with the C drivers'
	@echo 'make perf-tests    compare all of "perf test" with the built-in driver'
	@echo 'make install-test  install, boot, use and remove it in a clean Debian 13; needs root'
	@echo 'make lint          run rustfmt, Clippy, shellcheck and Sphinx'
	@echo 'make format        reformat the Rust sources'
	@echo 'make selftests     build the selftests with run_kselftest.sh, into build/kselftest'
	@echo 'make html          build the manual'
	@echo 'make clean         remove build/ and rpmu.ko, but not the cache'
