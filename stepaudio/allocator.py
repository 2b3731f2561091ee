"""How the process holds memory. Only commands change its settings, never an import."""

import ctypes
import os
import platform


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back: each new tensor would fault its pages in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, never = -1, -3, -1
        ctypes.CDLL(None).mallopt(trim_threshold, never)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**30)


def release_freed_memory() -> None:
    """Hand back what one phase has freed, before another asks for blocks of other sizes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def limit_kernel_cache() -> None:
    """Where shapes keep changing, oneDNN would keep a gigabyte of their kernels."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
