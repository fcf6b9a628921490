"""The inner loops, written in Python and compiled by Numba. No other package knows Numba.

Kernels allocate nothing: every buffer belongs to the caller, who must keep it alive for the call.
"""
