"""The routines of BLAS and LAPACK that threads must be able to run at the same time.

The functions of `scipy.linalg` hold Python's global interpreter lock, so threads that call them
take turns. SciPy also exports the same routines for Cython, and `ctypes` calls those without the
lock. Results are in single precision if all the arrays are, and no argument is overwritten.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_blas, cython_lapack

_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(name: str) -> tuple[Callable[..., None], int]:
    """A routine, and its number of arguments."""
    module = cython_blas if name[1:] in ("trsm", "trmm") else cython_lapack
    found = LowLevelCallable.from_cython(module, name)
    count = found.signature.count("*")
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)
    return prototype(_address_in(found.function, found.signature.encode())), count


def _call(name: str, dtype: np.dtype, *arguments: bytes | float | np.ndarray) -> bool:
    """Pass everything by address, as Fortran takes it. Returns whether the routine succeeded.

    SciPy may be built with integers of 32 bits or of 64. On the little-endian machines that JAX
    runs on, a small one of 64 bits reads the same as either.
    """
    prefix, real = ("s", ctypes.c_float) if dtype == np.float32 else ("d", ctypes.c_double)

    def address(value: bytes | float | np.ndarray) -> object:
        if isinstance(value, np.ndarray):
            return value.ctypes.data
        if isinstance(value, bytes):
            return value
        return ctypes.byref(ctypes.c_int64(value) if isinstance(value, int) else real(value))

    (routine, count), failure = _routine(prefix + name), ctypes.c_int64()
    addresses = *map(address, arguments), ctypes.byref(failure)
    routine(*addresses[:count])  # A routine that cannot fail lacks the last.
    return not failure.value


def _precision(*arrays: np.ndarray) -> np.dtype:
    return np.dtype(np.float32 if all(each.dtype == np.float32 for each in arrays) else float)


def _square(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """A copy for a routine to overwrite, and its number of rows."""
    if matrix.shape != (len(matrix),) * 2:
        raise ValueError(f"A matrix of the shape {matrix.shape} is not square.")
    return np.array(matrix, _precision(matrix), order="F"), len(matrix)


def _columns(right: np.ndarray, rows: int, dtype: np.dtype) -> np.ndarray:
    """A copy of a vector or a matrix, for a routine to overwrite."""
    if len(right) != rows:
        raise ValueError(f"A system of {rows} rows does not fit the shape {right.shape}.")
    return np.array(right, dtype, order="F")


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor, from the lower triangle. NaN unless that is positive definite."""
    root, size = _square(matrix)
    if size and not _call("potrf", root.dtype, b"L", size, root, size):
        return root * np.nan
    if size > 1:
        _call("laset", root.dtype, b"U", size - 1, size - 1, 0.0, 0.0, root[:, 1:], size)
    return root


def invert_lower(root: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangular matrix."""
    inverse, size = _square(root)
    if size and not _call("trtri", inverse.dtype, b"L", b"N", size, inverse, size):
        return inverse * np.nan
    return inverse


def eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ascending eigenvalues and the eigenvectors of a symmetric matrix."""
    vectors, size = _square(matrix)
    values, work = (np.empty(x, vectors.dtype) for x in (size, 2 * size**2 + 70 * size + 1))
    integers = np.empty(5 * size + 3, np.int64)
    spaces = work, len(work), integers, len(integers)
    if size and not _call("syevd", work.dtype, b"V", b"L", size, vectors, size, values, *spaces):
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    return values, vectors


def _with_lower(name: str, root: np.ndarray, right: np.ndarray, transposed: bool) -> np.ndarray:
    result = _columns(right, size := len(root), _precision(root, right))
    if not result.size:
        return result
    # A lower triangle that is stored by rows is its transpose, stored by columns.
    by_rows = root.flags.c_contiguous
    stored = np.asfortranarray(root.T if by_rows else root, result.dtype).reshape(size, size)
    kind = b"L", b"U" if by_rows else b"L", b"N" if transposed == by_rows else b"T", b"N"
    _call(name, result.dtype, *kind, size, result.size // size, 1.0, stored, size, result, size)
    return result


def solve_lower(root: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """``inv(root) @ right`` for a lower triangular matrix, or the same for its transpose."""
    return _with_lower("trsm", root, right, transposed)


def times_lower(root: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    """``root @ right`` for a lower triangular matrix, or the same for its transpose."""
    return _with_lower("trmm", root, right, transposed)


def solve_tridiagonal(pivots: np.ndarray, ratios: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``inv(L D L') @ right``, given D's diagonal and the band below L's, in their precision."""
    size, dtype = len(pivots), _precision(pivots)
    diagonal, band = (np.ascontiguousarray(each, dtype) for each in (pivots, ratios))
    result = _columns(right, size, dtype)
    _call("pttrs", dtype, size, result.size // size, diagonal, band.reshape(size - 1), result, size)
    return result
