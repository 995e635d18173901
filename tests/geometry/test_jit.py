import importlib
import os
import sys
import tempfile

import pytest

from boltsight import jit

CALLEE = """
from boltsight.jit import inlined, kernel
FACTOR = {factor}
@{decorator}
def scale(number):
    return number * FACTOR + {offset}
"""
CALLER = """
{imports}
from boltsight.jit import kernel
@kernel
def outer(number):
    return {call}(number)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Write two modules and import them anew, as a new process would. Gives the result, and whether it compiled."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def call(factor=2, offset=0, decorator="kernel", imports="from callee import scale", call="scale", comment=""):
        (tmp_path / "callee.py").write_text(comment + CALLEE.format(factor=factor, offset=offset, decorator=decorator))
        (tmp_path / "caller.py").write_text(comment + CALLER.format(imports=imports, call=call))
        importlib.invalidate_caches()
        compiled = []
        try:
            with jit.watch_compiles(compiled.append):
                return importlib.import_module("caller").outer(10), "caller.outer" in compiled
        finally:
            del sys.modules["caller"], sys.modules["callee"]

    return call


@pytest.mark.parametrize("style", [{}, {"decorator": "inlined"}, {"imports": "import callee", "call": "callee.scale"}])
def test_a_change_in_another_file_is_noticed(run, tmp_path, style):
    assert run(**style) == (20, True)
    assert run(**style, comment="# Moves every line.\n") == (20, False)
    assert run(**style, offset=1) == (21, True)
    assert run(**style, offset=1, factor=3) == (31, True)
    assert len(list(tmp_path.glob("cache/*/caller.outer-*"))) == 1


def test_a_new_kernel_can_call_one_from_the_cache(run):
    assert run() == (20, True)
    assert run(call="1 + scale") == (21, True)
    assert run(call="1 + scale") == (21, False)


def test_a_constant_argument_costs_no_second_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    @jit.kernel
    def double(number):
        return 2 * number

    @jit.kernel
    def both(number):
        return double(number) + double(3)

    assert both(1) == 8
    assert len(double.signatures) == 1


def test_a_callee_that_was_moved_costs_only_a_compile(run, tmp_path, monkeypatch):
    former = tmp_path / "former.py"
    former.write_text(CALLEE.format(factor=2, offset=0, decorator="kernel"))
    assert run(imports="import callee\nfrom former import scale") == (20, True)
    former.unlink()
    del sys.modules["former"]
    monkeypatch.setattr("numba.core.environment.Environment._memo", {})  # as in a new process
    assert run() == (20, True)
    assert run() == (20, False)


def test_a_damaged_file_is_replaced(run, tmp_path):
    run()
    for path in tmp_path.glob("cache/*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert run() == (20, True)
    assert run() == (20, False)


@pytest.fixture
def nowhere(run, tmp_path, monkeypatch):
    """No install folder and no home to write to. A path below a file stops root too, as permissions do not."""
    (tmp_path / "file").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    monkeypatch.setattr(jit, "_PACKAGE", tmp_path / "file")


def test_a_read_only_install_uses_the_home_folder(run, nowhere, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert [run(), run()] == [(20, True), (20, False)]
    assert list(tmp_path.glob("home/.cache/boltsight-*/caller.outer-*"))


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX users")
def test_without_a_home_only_a_private_folder_is_trusted(run, nowhere, tmp_path):
    assert [run(), run()] == [(20, True), (20, False)]
    (tmp_path / f"boltsight-{os.getuid()}").chmod(0o777)
    assert [run(), run()] == [(20, True), (20, True)]
