"""Reading files with errors that say what they are, and writing them whole or not at all."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from ..errors import FormatError, LimitError, TosaError
from ..limits import format_bytes

PathLike: TypeAlias = "str | os.PathLike[str]"
STANDARD_INPUT = Path("-")


def read_file(path: Path) -> memoryview:
    """The bytes of a file. A mapping would follow later writes, and crash if it were emptied."""
    with file_errors("read", path):
        status = path.stat()
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise FormatError(f"cannot read {path}: it is a device, not a file")
        try:
            return memoryview(path.read_bytes())
        except MemoryError:
            size = format_bytes(status.st_size)
            raise LimitError(f"cannot read {path}: its {size} do not fit in memory") from None


def read_standard_input() -> memoryview:
    if sys.stdin is None:
        raise FormatError("cannot read standard input: it is closed")
    with file_errors("read", STANDARD_INPUT):
        return memoryview(sys.stdin.buffer.read())


def write_file(path: Path, *parts: bytes | memoryview) -> None:
    write_pieces(path, parts)


def write_pieces(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    """Write beside the target and rename, so that an interruption leaves the old file.

    A link stays, and the file that it leads to is replaced.
    """
    with file_errors("write", path):
        if is_stream(path):
            stream = standard_stream(path)
            with open(os.dup(stream) if stream else path, "wb") as file:  # noqa: PTH123
                file.writelines(parts)
            return
        with replacing(path) as file:
            file.writelines(parts)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is written whole."""
    if path.is_symlink():
        path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".tosapy-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def standard_stream(path: Path) -> int | None:
    """1 or 2 if the path leads where stdout or stderr does, as /dev/stdout does."""
    for stream in (1, 2):
        with contextlib.suppress(OSError, ValueError):
            if os.path.samestat(path.stat(), os.fstat(stream)):
                return stream
    return None


def is_stream(path: Path) -> bool:
    """Whether writing goes to a terminal, a pipe or a device, and so replaces nothing."""
    return bool(standard_stream(path)) or path.is_char_device() or path.is_fifo()


def path_inside(folder: Path, name: str) -> Path:
    """`folder / name`, refused if the name or a link would lead out of the folder."""
    with file_errors("write", folder / name):
        path = folder / name
        if folder.resolve() not in path.resolve().parents:
            raise FormatError(f"refusing to write {name!r}: it lies outside {folder}")
    return path


@contextlib.contextmanager
def file_errors(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:  # also a NUL in a name, a loop of links
        reason = getattr(error, "strerror", None) or str(error)
        raise FormatError(f"cannot {verb} {path}: {reason[:1].lower()}{reason[1:]}") from None


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Start the message of any error about a file's content with the file's name."""
    try:
        yield
    except TosaError as error:
        if source is not None and isinstance(error.args[0], str):
            error.args = (f"{source}: {error.args[0]}",)
        raise


_ARCHIVES = rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh\d|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{257}ustar"
MLIR_TEXT = "MLIR text"
_MLIR_START = (
    rb"(?:\s*(?://|#\w+ = )[^\n]*\n)*\s*"
    rb"(?:module\s*(?:[{@]|attributes)|func\.func\b|\"builtin\.module\")"
)
_IMAGES = rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II\*\0|MM\0\*"
_FROM_TORCH = (
    'tosapy never unpickles, so convert it: python -c "import numpy, torch; '
    "numpy.save('x.npy', torch.load('FILE', weights_only=True).numpy(force=True))\""
)
_FROM_AN_IMAGE = (
    'resize and normalise it as the model expects, starting from: python -c "import numpy, '
    "PIL.Image; numpy.save('x.npy', numpy.float32(PIL.Image.open('FILE'))[None])\""
)
PTE_START = rb"(?=.{0,3}\0).{4}ET\d\d"  # the zero tells it from text
VGF_START = rb"VGF\d|\xc3\xd2\xe1\xf0"
_AS_A_GRAPH = "give it as the graph"
_RECIPE = "docs/models.md has a recipe"

_KINDS = (
    (rb"\s*\Z", "empty", "check the step that wrote or copied it"),
    (rb".{4}TFL3", "a TFLite model", _AS_A_GRAPH),
    (PTE_START, "an ExecuTorch program", _AS_A_GRAPH),
    (VGF_START, "a VGF file", _AS_A_GRAPH),
    (
        rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]",
        "an ONNX model",
        f"lower it to TOSA first: {_RECIPE}",
    ),
    (rb"ML\xefR", "MLIR bytecode", _AS_A_GRAPH),
    (_MLIR_START, MLIR_TEXT, _AS_A_GRAPH),
    (rb"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to get the real file"),
    (rb"(?i)\s*<(?:!doctype|html|head|body|!--)", "a web page (HTML)", "download the raw file"),
    (rb"PK\x03\x04.{26}[^\0]*?/data\.pkl|\x80\x02\x8a\x0al\xfc", "a PyTorch pickle", _FROM_TORCH),
    (_IMAGES, "an image", _FROM_AN_IMAGE),
    (_ARCHIVES, "an archive", "unpack it first"),
    (rb"\x93NUMPY", "a NumPy array", "give it as an input, with -i NAME=FILE"),
    (rb"\x80[\x02-\x05]", "a Python pickle", "tosapy never unpickles, so save it as .npy"),
)


def refuse_foreign(data: memoryview, wanted: str, but: str = "") -> None:
    """Raise if the file is of a known kind other than `but`, and say what to do with it."""
    head = bytes(data[:4096]).removeprefix(b"\xef\xbb\xbf")
    if head.lstrip()[:1] == b"{" or (len(data) > 4096 and head.isspace()):
        return
    for pattern, kind, next_step in _KINDS:
        if kind != but and re.match(pattern, head, re.DOTALL):
            raise FormatError(f"this file is {kind}, not {wanted}; {next_step}")
