"""Arrays that touch an unreadable page, so that one stray byte is a crash and not a pass."""

import ctypes
import mmap

import numpy as np

ENDS = ("start", "end")
PAGE = mmap.PAGESIZE
PROT_NONE = 0

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(array, end):
    """A copy of `array` with a guard page right before its "start", or right after its "end"."""
    room = -(-array.nbytes // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    for offset in (0, PAGE + room):
        if _mprotect(memory.ctypes.data + offset, PAGE, PROT_NONE):
            raise OSError(ctypes.get_errno(), "cannot protect a page")
    first = {"start": PAGE, "end": PAGE + room - array.nbytes}[end]
    copy = memory[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
