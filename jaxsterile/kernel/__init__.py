"""An experiment compiled to a kernel, which throws and fits batches of pseudoexperiments."""

from jaxsterile.kernel.fitter import Fits, Kernel
from jaxsterile.kernel.plan import compile_kernel

__all__ = ["Fits", "Kernel", "compile_kernel"]
