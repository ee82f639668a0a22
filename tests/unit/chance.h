/* Chance that repeats, for tests of properties. PROPERTY_SEED chooses another run than the usual one. */
#pragma once

#include "unit.h"

static unsigned short chance_state[3];

/* A setup for cmocka, so that a test gets the same cases whichever tests ran before it. */
static inline int chance_seed(void **state __attribute__((unused)))
{
    unsigned long seed = strtoul(getenv("PROPERTY_SEED") ?: "1", NULL, 10);

    print_message("PROPERTY_SEED=%lu\n", seed);
    memcpy(chance_state, (unsigned short[]){0, (unsigned short)seed, (unsigned short)(seed >> 16)},
           sizeof chance_state);
    return 0;
}

static inline size_t below(size_t limit)
{
    return (size_t)(erand48(chance_state) * (double)limit);
}

#define ONE_OF(array) ((array)[below(ARRAY_LEN(array))])
#define seeded(test) cmocka_unit_test_setup(test, chance_seed)
