"""What scripts/test-firecracker tells the tests."""

import os

import pytest

PROGRAM = os.environ.get("BERTH_TEST_FIRECRACKER")
IS_NESTED = "BERTH_TEST_NESTED" in os.environ

needs_firecracker = pytest.mark.skipif(not PROGRAM, reason="needs a real Firecracker: scripts/test --firecracker PATH")
