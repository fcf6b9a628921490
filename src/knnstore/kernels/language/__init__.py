"""The small language that kernels are written in: a compiler, pointers and structs, and vectors of 16 lanes."""
