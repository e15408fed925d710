"""Zip archives, and the limit on what a file may unpack to."""

import csv
import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from isal import igzip, isal_zlib
from pyarrow import ArrowException

from bayesaq.errors import InputError

#: The largest file, in bytes once unpacked. EPA's largest are under half of it.
MAX_BYTES = 10_000_000_000
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_DAMAGE: tuple[Any, ...] = (  # The stubs of isal give its error as an instance.
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
    csv.Error,
    ArrowException,
)


def check_size(size: int, limit: int) -> None:
    """Refuse a file that is past a limit."""
    if size > limit:
        raise InputError(f"It is larger than {limit / 1e9:g} GB, once unpacked. Split it.")


@contextmanager
def unpacking() -> Iterator[None]:
    """Report a damaged or locked file as bad input."""
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"It cannot be read: {error}.") from None


def packed(path: Path) -> list[zipfile.ZipInfo]:
    """An archive's members, without what an operating system adds."""
    with unpacking(), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    check_size(sum(each.file_size for each in members), MAX_BYTES)
    return [each for each in members if not PurePath(each.filename).name.startswith(".")]


def open_member(path: Path, member: zipfile.ZipInfo) -> IO[bytes]:
    """A member's bytes. Deflated ones go as gzip to ISA-L, which is several times quicker."""
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        plain = archive.open(member)
        if member.compress_type != zipfile.ZIP_DEFLATED:
            return plain
        plain.close()
        file.seek(member.header_offset + 26)
        file.seek(sum(struct.unpack("<2H", file.read(4))), io.SEEK_CUR)  # Past its name and extras.
        trailer = struct.pack("<2I", member.CRC, member.file_size % 2**32)
        return igzip.open(io.BytesIO(_GZIP_HEADER + file.read(member.compress_size) + trailer))
