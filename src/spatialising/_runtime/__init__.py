"""What every layer runs on: SIMD lanes, compiled kernels, threads, and scanpy's log."""
