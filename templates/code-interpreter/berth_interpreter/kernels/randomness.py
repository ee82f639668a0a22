"""Sandboxes that start from one snapshot have the same generators in memory, and would draw the same numbers.

Those that were seeded by the system are seeded again. One that the user gave a seed is meant to repeat, and is left.
"""

import functools
import gc
import os
import random
import secrets
import ssl
from typing import Any, SupportsIndex

import numpy.random
import numpy.random.bit_generator

ENTROPY_BYTES = 32
SEEDED = "_has_chosen_seed"

_python_global: random.Random = random.random.__self__  # type: ignore[attr-defined]
_numpy_global_is_seeded = False


class _SystemEntropy(int):
    """Tells a seed that numpy drew from one that it was given."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return int, (int(self),)


def note_seeds() -> None:
    """Neither library remembers where a seed came from, so this wraps the calls that take one."""
    python_seed, numpy_seed = random.Random.seed, numpy.random.seed

    @functools.wraps(python_seed)
    def seed_python(self: random.Random, a: Any = None, version: int = 2) -> None:
        python_seed(self, a, version)
        setattr(self, SEEDED, a is not None)

    @functools.wraps(numpy_seed)
    def seed_numpy(seed: Any = None) -> None:
        global _numpy_global_is_seeded
        numpy_seed(seed)
        _numpy_global_is_seeded = seed is not None

    for owner, name, replacement in (
        (random.Random, "seed", seed_python),
        (random, "seed", seed_python.__get__(_python_global)),
        (numpy.random, "seed", seed_numpy),
        (numpy.random.bit_generator, "randbits", lambda bits: _SystemEntropy(secrets.randbits(bits))),
    ):
        setattr(owner, name, replacement)


def _reseed_if_unseeded(value: object) -> None:
    # Not isinstance, which would run the code of every proxy object in the process.
    kind = type(value)
    if issubclass(kind, random.Random):
        generator: Any = value
        if not getattr(generator, SEEDED, value is not _python_global):
            generator.seed()
    elif issubclass(kind, numpy.random.BitGenerator) and kind.__module__.startswith("numpy."):
        bits: Any = value
        if isinstance(getattr(bits.seed_seq, "entropy", None), _SystemEntropy):
            bits.__init__()


def reseed() -> None:
    # The collector does not list what the launcher froze, so this is quick, but it misses the global generators.
    for value in (_python_global, *gc.get_objects()):
        _reseed_if_unseeded(value)
    if not _numpy_global_is_seeded:
        numpy.random.seed()
    ssl.RAND_add(os.urandom(ENTROPY_BYTES), ENTROPY_BYTES)
