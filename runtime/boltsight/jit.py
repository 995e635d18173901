"""How kernels are compiled, and where their machine code is kept.

Numba's own cache fails where no folder is writable, and misses a change to a callee in another file. This one names
each file after everything that the code was made from, so a file that is found is never stale.
"""

import functools
import hashlib
import inspect
import os
import pickle
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.cpython import hashing  # noqa: F401  (it defines the symbols that code with a dict or set links to)

Function = TypeVar("Function", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parent
_listeners: list[Callable[[str], object]] = []


def kernel(function: Function) -> Function:
    """Compile on first call, without the GIL, and keep the machine code on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _DiskCache(function)
    # Numba would compile a kernel anew for each constant that another kernel passes to it.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(numba.types.unliteral, args)), kws)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """A step that only kernels call, and that allocates nothing. It becomes part of each caller's code."""
    return cast(Function, numba.extending.register_jitable(**_OPTIONS, forceinline=True, _nrt=False)(function))


@contextmanager
def watch_compiles(listener: Callable[[str], object]) -> Iterator[None]:
    """Call `listener` with a kernel's name just before it is compiled, from whichever thread needs the kernel."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def cache_folders() -> Iterator[Path]:
    """Where machine code is looked for, in order. New code goes to the first folder that can be written."""
    install = f"boltsight-{_digest(_PACKAGE)}"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen) / install
    else:
        yield _PACKAGE / "__pycache__" / "kernels"
        with suppress(RuntimeError):  # no home folder
            yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / install
    if private := _private_temporary_folder():
        yield private / install


def _private_temporary_folder() -> Path | None:
    """What is in the cache gets run, so a folder that another user could have filled is not used."""
    if not hasattr(os, "getuid"):
        return None
    with suppress(OSError):
        folder = Path(tempfile.gettempdir()) / f"boltsight-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    return None


class _DiskCache(NullCache):
    """A file for each kernel, signature and processor. A missing or damaged one only costs a compile."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._name = f"{function.__module__}.{function.__name__}"

    @functools.cached_property
    def _version(self) -> str:
        tools = sys.version, numba.__version__, np.__version__, os.environ.get("NUMBA_BOUNDSCHECK"), _OPTIONS
        return f"{self._name}-{_digest((tools, list(_ingredients(self._function, set()))))}"

    def _file_name(self, signature: Any, context: Any) -> str:
        return f"{self._version}-{_digest((_spelled_out(signature), context.codegen().magic_tuple()))}.kernel"

    def load_overload(self, sig: object, target_context: Any) -> CompileResult | None:
        # Numba's own cache loads the whole compiler here, which is slow. Loaded code needs only the runtime.
        rtsys.initialize(target_context)
        name = self._file_name(sig, target_context)
        for folder in cache_folders():
            # Stored code names the modules of its callees and types. One of them may have been moved since.
            with suppress(OSError, zlib.error, ImportError, AttributeError):
                return _restored(target_context, *pickle.loads(zlib.decompress((folder / name).read_bytes())))
        for listener in tuple(_listeners):
            listener(self._name)
        return None

    def save_overload(self, sig: object, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses that only hold in this process
            return
        *code, environments = cres._reduce()
        # Restoring one imports its module. Numba's own, for `np.sum` and the like, are unused and bring in SciPy.
        needed = [each for each in environments if each.consts or not each.globals["__name__"].startswith("numba.")]
        name = self._file_name(sig, cres.target_context)
        content = zlib.compress(serialize.dumps((*code, needed)), 1)
        for folder in cache_folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                for other in folder.glob(f"{self._name}-*"):
                    if not other.name.startswith(self._version):
                        other.unlink(missing_ok=True)
                # No rename is needed: a reader that meets half a file fails zlib's check, and compiles for itself.
                (folder / name).write_bytes(content)
                return


def _restored(context: Any, library: Any, description: Any, *rest: Any) -> CompileResult:
    """Its bitcode takes longer to read than its machine code, so that is left until a new kernel calls it."""
    name, kind, (machine_code, bitcode) = library
    # Numba would learn from the bitcode which symbols the machine code defines.
    context.codegen()._engine._defined_symbols.add(description.llvm_cpython_wrapper_name)
    restored = CompileResult._rebuild(context, (name, kind, (machine_code, _no_bitcode())), description, *rest)
    restored.library._get_module_for_linking = functools.cache(functools.partial(llvm.parse_bitcode, bitcode))
    return restored


@functools.cache
def _no_bitcode() -> bytes:
    return bytes(llvm.parse_assembly("").as_bitcode())


def _ingredients(value: Any, seen: set[object]) -> Iterator[object]:
    """All that Numba freezes into the code for `value`: bytecode, constants and callees, through any file."""
    value = getattr(value, "py_func", value)
    if inspect.isfunction(value) and value.__module__.partition(".")[0] not in ("numba", "numpy"):
        if value in seen:
            return
        seen.add(value)
        codes = list(_nested(value.__code__))
        names = [name for code in codes for name in code.co_names]
        yield [(code.co_code, [c for c in code.co_consts if not inspect.iscode(c)]) for code in codes], names
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        used += [vars(module)[name] for module in used if _is_own(module) for name in names if name in vars(module)]
        used += [cell.cell_contents for cell in value.__closure__ or ()]
        yield from _ingredients((value.__defaults__, *used), seen)
    elif isinstance(value, numba.core.extending._Intrinsic):
        yield _file_digest(value._defn.__code__.co_filename)  # its file also defines the types and their operators
    elif isinstance(value, tuple):
        for part in value:
            yield from _ingredients(part, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, int | float | complex | str | bytes | type | np.generic | np.dtype | None):
        yield value, getattr(value, "_fields", ())


def _spelled_out(kind: Any) -> object:
    """Numba's name for a named tuple's type leaves out the fields, whose order the code depends on."""
    if isinstance(kind, tuple | numba.types.BaseTuple):
        return kind, getattr(kind, "fields", ()), [_spelled_out(part) for part in cast(Any, kind)]
    return kind


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _nested(constant)


def _is_own(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in ("math", "numba", "numpy")


@functools.cache
def _file_digest(path: str) -> str:
    return _digest(Path(path).read_bytes())


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
