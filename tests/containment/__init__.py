"""The containment suite's attempts, and the program that makes them. tests/e2e/test_containment.py judges them."""
