"""The only code that touches Numba's internals."""
