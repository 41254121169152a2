"""Compile every _ext/*/NAME.pyx into kernmend._ext.NAME, with OpenMP where the compiler has it.

Headers that define kernels are compiled again for each instruction set: see dispatch.h.

KERNMEND_OPENMP=0 builds without OpenMP. KERNMEND_BOUNDSCHECK=1 turns bounds checks on.
KERNMEND_CFLAGS is passed last to the compiler and the linker, so it overrides the flags here.
"""

import os
import re
import shlex
import sys
import sysconfig
import tempfile
from functools import partial
from itertools import takewhile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError
from setuptools.modified import newer_group

CHECKED = os.environ.get("KERNMEND_BOUNDSCHECK") == "1"
LAST_FLAGS = shlex.split(os.environ.get("KERNMEND_CFLAGS", ""))
# Without errno and FP traps to preserve, square roots and comparisons vectorise.
GNU_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-Wno-unused-function"]
MSVC_FLAGS = ["/O2", "/Zc:preprocessor"]  # dispatch.h needs the standard preprocessor
OPENMP_PROBE = "#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }\n"
# Free-threaded Python has no stable ABI, so its build serves that one version.
ABI3 = not sysconfig.get_config_var("Py_GIL_DISABLED")
N_JOBS = min(os.cpu_count() or 1, 8)
FOLDERS = sorted(folder.as_posix() for folder in Path("_ext").iterdir() if folder.is_dir())
SOURCES = {source.stem: source for source in sorted(Path("_ext").glob("*/*.pyx"))}
HEADERS = {header.name: header for header in Path("_ext").glob("*/*.h")}

# For each family of processors, the flags of the paths above the plain one: GNU's, then MSVC's.
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl", "vnni"))]
PATH_FLAGS = {
    "x86": ([AVX2, AVX512], [["/arch:AVX2"], ["/arch:AVX512"]]),
    "arm": ([[], ["-march=armv8.2-a+dotprod"]], [[], []]),
}
FAMILY_PROBES = {
    "x86": "(defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC)",
    "arm": "defined(__AARCH64EL__) || defined(_M_ARM64)",
}


def headers_of(source: Path) -> list[Path]:
    """Return the project's headers that a file names."""
    names = re.findall(r'(?:#include|extern from) "(\w+\.h)"', source.read_text("utf-8"))
    return [HEADERS[name] for name in dict.fromkeys(names) if name in HEADERS]


def all_headers_of(source: Path) -> set[Path]:
    return {found for header in headers_of(source) for found in {header} | all_headers_of(header)}


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        msvc = self.compiler.compiler_type == "msvc"
        compile_flags, link_flags = self.openmp_flags(msvc)
        self.path_flags = self.buildable_paths(msvc)
        compile_flags = (MSVC_FLAGS if msvc else GNU_FLAGS) + compile_flags + LAST_FLAGS
        compile_flags.append(f"-DKM_N_PATHS={1 + len(self.path_flags)}")
        for extension in self.extensions:
            extension.extra_compile_args += compile_flags
            extension.extra_link_args += link_flags + LAST_FLAGS
        # setuptools looks only at dates, and would keep modules built with other settings.
        settings = repr((CHECKED, compile_flags, self.path_flags))
        record = Path(self.build_temp, "settings.txt")
        if record.exists() and record.read_text() != settings:
            self.force = self.compiler.force = True
            record.write_text("unfinished")
        super().build_extensions()
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(settings)

    def build_extension(self, extension: Extension) -> None:
        module = self.get_ext_fullpath(extension.name)
        if self.force or newer_group(extension.sources + extension.depends, module, "newer"):
            extension.extra_objects = self.compile_paths(extension)
        super().build_extension(extension)

    def compile_paths(self, extension: Extension) -> list[str]:
        """Compile a module's kernels for each path but the plain one, and return the objects."""
        name = extension.name.rpartition(".")[2]
        headers = headers_of(SOURCES[name])
        kernels = [h.name for h in headers if "KM_KERNEL(" in h.read_text("utf-8")]
        objects = []
        for path, flags in enumerate(self.path_flags if kernels else [], 1):
            source = Path(self.build_temp, f"{name}_path{path}.c")
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_text("".join(f'#include "{header}"\n' for header in kernels))
            flags = [*extension.extra_compile_args, *flags, f"-DKM_PATH={path}"]
            objects += self.compiler.compile(
                [str(source)], self.build_temp, include_dirs=FOLDERS, extra_postargs=flags
            )
        return objects

    def can_build(self, code: str, compile_flags: list[str], link_flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(code)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=compile_flags)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=link_flags)
            except (CompileError, LinkError):
                return False
        return True

    def buildable_paths(self, msvc: bool) -> list[list[str]]:
        # The compiler is asked for its target, which in a cross-build is not this machine.
        for family, condition in FAMILY_PROBES.items():
            probe = f"#if {condition}\nint main(void) {{ return 0; }}\n#endif\n"
            if self.can_build(probe, [], []):
                paths = PATH_FLAGS[family][msvc]
                return list(takewhile(partial(self.can_build, probe, link_flags=[]), paths))
        return []

    def openmp_flags(self, msvc: bool) -> tuple[list[str], list[str]]:
        if os.environ.get("KERNMEND_OPENMP") == "0":
            return [], []
        if msvc:
            flags: tuple[list[str], list[str]] = ["/openmp"], []
        elif sys.platform == "darwin":
            flags = ["-Xpreprocessor", "-fopenmp"], ["-lomp"]
        else:
            flags = ["-fopenmp"], ["-fopenmp"]
        if self.can_build(OPENMP_PROBE, *flags):
            return flags
        print("OpenMP was not found: the kernels will run on one thread.")
        return [], []


def extension(source: Path) -> Extension:
    return Extension(
        f"kernmend._ext.{source.stem}",
        [source.as_posix()],
        include_dirs=FOLDERS,
        depends=sorted(header.as_posix() for header in all_headers_of(source)),
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if ABI3 else [],
        py_limited_api=ABI3,
    )


if __name__ == "__main__":
    setup(
        ext_modules=cythonize(
            [extension(source) for source in SOURCES.values()],
            build_dir="build/checked" if CHECKED else "build/cython",
            include_path=[*FOLDERS, "src"],
            nthreads=N_JOBS if sys.platform == "linux" else 0,
            compiler_directives={
                "language_level": 3,
                "boundscheck": CHECKED,
                "initializedcheck": CHECKED,
                "wraparound": False,
                "cdivision": True,
                "freethreading_compatible": True,
            },
        ),
        cmdclass={"build_ext": BuildKernels},
        options={
            "bdist_wheel": {"py_limited_api": ABI3 and "cp311"},
            "build_ext": {"parallel": N_JOBS},
        },
    )
