from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

ARCHITECTURES = ["-gencode", "arch=compute_100,code=sm_100", "-gencode=arch=compute_120,code=sm_120"]

setup(
    name="blur",
    packages=["blur"],
    ext_modules=[
        CUDAExtension(
            "blur._C",
            sorted(str(each) for each in Path("csrc").glob("*.c*")),
            define_macros=[("THREADS", 64)],
            extra_compile_args={"cxx": ["-DPy_LIMITED_API=0x03090000"], "nvcc": ["-O3", *ARCHITECTURES]},
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
)
