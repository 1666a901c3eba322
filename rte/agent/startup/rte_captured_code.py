"""In a queued job, Python runs the project's files as they were when the job was submitted.

`rte.batch.task.snapshot` puts them in variables. A file that has not changed is left to Python, so
that it has its bytecode cache. Like `sitecustomize`, this may find itself in any Python 3.
"""

import binascii
import io
import os
import sys
import zlib
from importlib import machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType
    from typing import Any


def _unpack(prefix: str) -> bytes:
    pieces = [os.environ[name] for name in sorted(os.environ) if name.startswith(prefix)]
    return zlib.decompress(binascii.a2b_base64("".join(pieces)))


class _Snapshot:
    """The index has a record for each file: its checksum, size, place in the text, and path."""

    def __init__(self) -> None:
        root = os.path.realpath(os.environ["RTE_CODE_ROOT"])
        self._files = {}
        for record in _unpack("RTE_CODE_INDEX_").split(b"\0"):
            checksum, size, start, path = os.fsdecode(record).split(" ", 3)
            self._files[os.path.join(root, path)] = int(checksum), int(size), int(start)
        self._names = {part for path in self._files for part in path.split("/")[-2:]}
        self._text = b""
        self._reported = set()  # type: set[str]

    def may_have(self, module: str) -> bool:
        return module in self._names or module + ".py" in self._names

    def has(self, path: str) -> bool:
        return self._key(path) in self._files

    def replacement(self, path: str) -> "bytes | None":
        """Return what a file held at submission, if it no longer does."""
        if os.path.basename(path) not in self._names or not self.has(path):
            return None
        checksum, size, start = self._files[self._key(path)]
        try:
            with open(path, "rb") as file:
                now = file.read()
            if (zlib.crc32(now), len(now)) == (checksum, size):
                return None
        except OSError:
            pass
        if start < 0:
            raise SystemExit("rte: " + path + " has changed, and could not be captured.")
        self._text = self._text or _unpack("RTE_CODE_TEXT_")
        source = self._text[start : start + size]
        if path not in self._reported:
            self._reported.add(path)
            _show_in_tracebacks(path, source)
            if os.environ.get("PMI_RANK", "0") == "0" and os.path.exists(path) and sys.stderr:
                sys.stderr.write("rte: " + path + " has changed; the job runs it as submitted.\n")
        return source

    @staticmethod
    def _key(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(os.path.realpath(folder), name)


def _show_in_tracebacks(path: str, source: bytes) -> None:
    """And to `inspect`, through which Numba, Triton and TorchScript read what they compile."""
    import linecache
    from importlib.util import decode_source

    linecache.cache[path] = len(source), None, decode_source(source).splitlines(True), path


_snapshot = _Snapshot()
_get_code, _get_data = machinery.SourceFileLoader.get_code, machinery.SourceFileLoader.get_data
_open_code = getattr(io, "open_code", None)


def get_code(loader: "Any", name: str) -> "CodeType | None":
    source = _snapshot.replacement(loader.path)
    if source is None:
        return _get_code(loader, name)
    return compile(source, loader.path, "exec", dont_inherit=True)


def get_data(loader: "Any", path: str) -> bytes:
    source = _snapshot.replacement(os.fsdecode(path))
    return _get_data(loader, path) if source is None else source


def open_code(path: str) -> "Any":
    """`runpy` reads the main script this way, for the workers of `multiprocessing`."""
    source = _snapshot.replacement(path)
    return io.BytesIO(source) if source is not None else _open_code and _open_code(path)


class _Deleted:
    """Finds the modules whose files have gone, as after ``git switch``."""

    @staticmethod
    def find_spec(name: str, path: "Sequence[str] | None" = None, target: object = None) -> "Any":
        last = name.rpartition(".")[2]
        if not _snapshot.may_have(last):
            return None
        entries = [entry for entry in path or sys.path if isinstance(entry, str)]
        for position, entry in enumerate(entries):
            stem = os.path.abspath(os.path.join(entry, last))
            for file in filter(_snapshot.has, (stem + "/__init__.py", stem + ".py")):
                earlier = machinery.PathFinder.find_spec(name, entries[:position])
                if os.path.exists(file) or (earlier and earlier.has_location):
                    return None
                from importlib.util import spec_from_file_location

                return spec_from_file_location(name, file)
        return None


class _ChangedScript:
    """Python offers ``python prog.py`` to the path hooks first, in case it is an archive."""

    def __init__(self, path: str) -> None:
        source = _snapshot.replacement(path)
        if source is None:
            raise ImportError(path)
        self._path, self._source = path, source

    def find_spec(self, name: str, target: object = None) -> "Any":
        if name != "__main__":
            return None
        return machinery.ModuleSpec(name, self, origin=self._path)  # type: ignore[arg-type]

    def get_code(self, name: str) -> "CodeType":
        return compile("__loader__.run(globals())", "<frozen rte>", "exec")

    def run(self, namespace: "dict[str, Any]") -> None:
        """Undo what makes it look like ``python -m``."""
        sys.path_importer_cache.pop(self._path, None)
        sys.path[0] = os.path.dirname(os.path.realpath(self._path))
        loader = machinery.SourceFileLoader("__main__", self._path)
        namespace.update(__spec__=None, __package__=None, __loader__=loader)
        exec(compile(self._source, self._path, "exec", dont_inherit=True), namespace)


for _function in (get_code, get_data):
    setattr(machinery.SourceFileLoader, _function.__name__, _function)
if _open_code:
    io.open_code = open_code
sys.meta_path.insert(sys.meta_path.index(machinery.PathFinder), _Deleted)
sys.path_hooks.insert(0, _ChangedScript)
