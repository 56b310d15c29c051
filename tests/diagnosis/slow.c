// SPDX-License-Identifier: GPL-2.0
/* Three loops that are slow for the hardware, each with a twin that does the same work and is not. */
#include <pthread.h>

#define APART __attribute__((noipa))
#define STEPS 400000

static unsigned long small[64], large[4 << 20];
static unsigned char sorted[1 << 18], shuffled[1 << 18];
static volatile long sink;
static struct { _Alignas(64) volatile long count[2]; } packed;
static struct { _Alignas(64) volatile long count; } padded[2];
static pthread_barrier_t barrier;

static unsigned long next(unsigned long x) { return x * 6364136223846793005 + 1; }

APART void walk_small(void)
{
	for (unsigned long i = 0, x = 1; i < STEPS; i++, x = next(x))
		sink = small[x >> 58];
}

APART void walk_large(void)
{
	for (unsigned long i = 0, x = 1; i < STEPS; i++, x = next(x))
		sink = large[x >> 42];
}

APART void test_sorted(void)
{
	for (unsigned long i = 0; i < 4 * STEPS; i++)
		if (sorted[i % sizeof(sorted)])
			sink = i;
}

APART void test_shuffled(void)
{
	for (unsigned long i = 0; i < 4 * STEPS; i++)
		if (shuffled[i % sizeof(shuffled)])
			sink = i;
}

APART void count_padded(long thread)
{
	for (long i = 0; i < STEPS; i++)
		padded[thread].count++;
}

APART void count_packed(long thread)
{
	for (long i = 0; i < STEPS; i++)
		packed.count[thread]++;
}

APART void *count(void *thread)
{
	count_padded((long)thread);
	pthread_barrier_wait(&barrier);
	count_packed((long)thread);
	return NULL;
}

int main(void)
{
	pthread_t other;

	for (unsigned long i = 0, x = 1; i < sizeof(sorted); i++, x = next(x)) {
		sorted[i] = i < sizeof(sorted) / 2;
		shuffled[i] = x >> 63;
	}
	/* Pages that have never been written are all the same page. */
	for (unsigned long i = 0; i < sizeof(large) / sizeof(*large); i += 512)
		large[i] = small[i % 64] = i;
	walk_small();
	walk_large();
	test_sorted();
	test_shuffled();
	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&other, NULL, count, (void *)1);
	count(NULL);
	return pthread_join(other, NULL);
}
