// SPDX-License-Identifier: GPL-2.0
/*
 * A client of PAPI, for the suite "clients". It prints what it has counted in
 * ten rounds of a known loop, and how many of its reads were system calls.
 */
#include <err.h>
#include <papi.h>
#include <stdio.h>

static void check(int result, const char *what)
{
	if (result < PAPI_OK)
		errx(1, "%s: %s", what, PAPI_strerror(result));
}

/* The read() calls of this process so far, not counting the one made here. */
static long reads(void)
{
	static long own;
	FILE *io = fopen("/proc/self/io", "r");
	long count;

	if (!io || fscanf(io, "rchar: %*d wchar: %*d syscr: %ld", &count) != 1)
		err(1, "/proc/self/io");
	fclose(io);
	return count - own++;
}

int main(void)
{
	long long first[2], last[2];
	int set = PAPI_NULL;
	long before;

	check(PAPI_library_init(PAPI_VER_CURRENT), "PAPI_library_init");
	check(PAPI_create_eventset(&set), "PAPI_create_eventset");
	check(PAPI_add_event(set, PAPI_TOT_INS), "PAPI_TOT_INS");
	check(PAPI_add_event(set, PAPI_BR_INS), "PAPI_BR_INS");
	check(PAPI_start(set), "PAPI_start");

	before = reads();
	check(PAPI_read(set, first), "PAPI_read");
	for (int round = 0; round < 10; round++) {
		long left = 1000000;

		asm volatile("1: dec %0; jnz 1b" : "+r"(left));
		check(PAPI_read(set, last), "PAPI_read");
	}
	printf("%ld system calls\n", reads() - before);
	printf("%lld instructions\n", last[0] - first[0]);
	printf("%lld branches\n", last[1] - first[1]);
	return 0;
}
