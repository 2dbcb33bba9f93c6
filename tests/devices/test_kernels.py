import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sparkml_gpu
from sparkml_gpu.devices.cuda.kernels import c_type, entry_points, read_source


def test_includes_are_found_beside_the_file_first_and_inlined_once(tmp_path):
    (tmp_path / "a.cuh").write_text('#include "common.cuh"\n#include "b.cuh"\nint a;\n')
    (tmp_path / "b.cuh").write_text('#pragma once\n#include "a.cuh"\nint b;\n')
    (tmp_path / "main.cu").write_text('#include "a.cuh"\n#include "common.cuh"\nint last;\n')
    source = read_source(str(tmp_path / "main.cu"))
    assert [source.count(text) for text in ("int a;", "int b;", "long long i64;")] == [1, 1, 1]
    assert "#include" not in source
    assert source.endswith(f'#line 3 "{tmp_path}/main.cu"\nint last;\n')

    (tmp_path / "common.cuh").write_text("int nearer;\n")
    assert "int nearer;" in read_source(str(tmp_path / "main.cu"))


def test_choices_multiply(tmp_path):
    (tmp_path / "main.cu").write_text("// kernel: plain\n// kernel: f<{u8, u16}, {0,1}>\n")
    expected = ["plain", "f<u8, 0>", "f<u8, 1>", "f<u16, 0>", "f<u16, 1>"]
    assert entry_points(str(tmp_path / "main.cu")) == expected


def test_c_type():
    assert [c_type(code) for code in "?BqHfd"] == ["bool", "u8", "i64", "u16", "float", "double"]
    with pytest.raises(TypeError, match="no float16"):
        c_type("float16")


def test_sources_are_read_from_a_zip_without_cupy(tmp_path):
    root = Path(sparkml_gpu.__file__).parent.parent
    archive = shutil.make_archive(str(tmp_path / "package"), "zip", root, "sparkml_gpu")
    script = f"""
import sys
sys.path.insert(0, {archive!r})
sys.modules["cupy"] = None
from sparkml_gpu.devices.cuda import kernels
assert ".zip" in kernels.__file__
print(kernels.read_source("common.cuh"), end="")
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == read_source("common.cuh")
