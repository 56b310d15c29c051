// SPDX-License-Identifier: GPL-2.0
/* Works for as long as the bytes of AT_RANDOM say, and then for the rounds that it is given. */
#include <stdlib.h>
#include <sys/auxv.h>

/* Two instructions for each round, and one besides. */
__asm__(".type spin, @function\n"
	"spin: dec %rdi\n"
	"jg spin\n"
	"ret\n"
	".size spin, . - spin");
void spin(long rounds);

int main(int argc, char **argv)
{
	const unsigned short *random = (const unsigned short *)getauxval(AT_RANDOM);

	for (volatile int left = random[0] + random[7]; left; left--)
		;
	spin(atol(argv[argc - 1]));
	return 0;
}
