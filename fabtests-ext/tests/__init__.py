"""The tests that pytest runs. test_*.py hold tests, and the other modules support them."""
