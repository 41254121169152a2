"""Compile every _ext/*.pyx into kernmend._ext, with OpenMP where the compiler has it.

KERNMEND_OPENMP=0 builds without OpenMP. KERNMEND_BOUNDSCHECK=1 turns bounds checks on.
"""

import os
import sys
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

CHECKED = os.environ.get("KERNMEND_BOUNDSCHECK") == "1"
OPENMP_PROBE = "#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }\n"


class BuildWithOpenMP(build_ext):
    def build_extensions(self) -> None:
        msvc = self.compiler.compiler_type == "msvc"
        # Without errno and FP traps to preserve, square roots and comparisons vectorise.
        optimise = ["/O2"] if msvc else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"]
        optimise += [] if msvc else ["-Wno-unused-function"]
        compile_flags, link_flags = self.openmp_flags(msvc)
        for extension in self.extensions:
            extension.extra_compile_args += optimise + compile_flags
            extension.extra_link_args += link_flags
        super().build_extensions()

    def openmp_flags(self, msvc: bool) -> tuple[list[str], list[str]]:
        if os.environ.get("KERNMEND_OPENMP") == "0":
            return [], []
        if msvc:
            flags: tuple[list[str], list[str]] = ["/openmp"], []
        elif sys.platform == "darwin":
            flags = ["-Xpreprocessor", "-fopenmp"], ["-lomp"]
        else:
            flags = ["-fopenmp"], ["-fopenmp"]
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(OPENMP_PROBE)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=flags[0])
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags[1])
            except (CompileError, LinkError):
                print("OpenMP was not found: the kernels will run on one thread.")
                return [], []
        return flags


def extension(source: Path) -> Extension:
    text = source.read_text()
    return Extension(
        f"kernmend._ext.{source.stem}",
        [source.as_posix()],
        include_dirs=["_ext"],
        depends=[h.as_posix() for h in Path("_ext").glob("*.h") if h.name in text],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("_ext").glob("*.pyx"))],
        build_dir="build/checked" if CHECKED else "build/cython",
        include_path=["_ext", "src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
        },
    ),
    cmdclass={"build_ext": BuildWithOpenMP},
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": os.cpu_count()}},
)
