import gc
import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

SOURCE = """
from topotex._core.jit import jit_kernel

@jit_kernel
def add_constant(value):
    return value + {constant}
"""


@pytest.fixture
def call_kernel(tmp_path, monkeypatch):
    """Import a fresh copy of a kernel, and return its result for 1 and whether it was compiled."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def call_kernel(constant=1):
        path = tmp_path / "kernel.py"
        path.write_text(SOURCE.format(constant=constant))
        spec = importlib.util.spec_from_file_location("kernel", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernel", module)
        spec.loader.exec_module(module)
        return module.add_constant(1), bool(module.add_constant.stats.cache_misses)

    return call_kernel


def test_kernel_is_cached_until_its_source_changes(call_kernel):
    assert [call_kernel(), call_kernel(), call_kernel(20)] == [(2, True), (2, False), (21, True)]


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[: len(data) // 2], id="truncated"),
        pytest.param(lambda data: data[:200] + bytes(900) + data[1100:], id="zeroed"),
        pytest.param(lambda data: np.random.default_rng(0).bytes(len(data)), id="random"),
    ],
)
def test_corrupted_cache_is_recompiled_and_repaired(call_kernel, tmp_path, corrupt):
    call_kernel()
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(corrupt(path.read_bytes()))
    assert [call_kernel(), call_kernel()] == [(2, True), (2, False)]


def test_cache_write_error_is_not_fatal(call_kernel, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert [call_kernel(), call_kernel()] == [(2, True), (2, True)]


def test_compilation_restores_the_garbage_collector(call_kernel):
    assert call_kernel() == (2, True)
    assert gc.isenabled()
