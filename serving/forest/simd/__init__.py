"""The SIMD instructions of the forest's kernels, as Numba intrinsics."""
