"""The processor that kernels are compiled for: the host, unless numba's NUMBA_CPU_* settings name another."""

import os

import llvmlite.binding as llvm

CPU: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES: str = os.environ.get("NUMBA_CPU_FEATURES", "" if CPU == "generic" else llvm.get_host_cpu_features().flatten())
IS_X86: bool = llvm.get_process_triple().startswith("x86")

_available = FEATURES.split(",")
_HAS_AVX512 = "+avx512f" in _available
VECTOR_BYTES = 64 if _HAS_AVX512 else 32 if "+avx" in _available else 16
VECTOR_REGISTERS = 16 if IS_X86 and not _HAS_AVX512 else 32
CACHE_LINE = 64
NEAR_BYTES = (512 if _HAS_AVX512 else 128) << 10  # an operand of this size stays in the second cache

# One core's rates, for the cost model, whose times the planner scales by a measured pace. So only their proportions
# matter, and a core with narrower vectors is slower at everything else too, if by less.
FLOPS_PER_NANOSECOND = (3.0 if _HAS_AVX512 else 4.7) * VECTOR_BYTES
BYTES_PER_NANOSECOND = 30.0
