"""An experiment compiled to tables, which throw and fit batches of pseudoexperiments."""

from jaxsterile.kernel.building import compile_kernel
from jaxsterile.kernel.fitter import Kernel
from jaxsterile.kernel.likelihood import LikelihoodTable
from jaxsterile.kernel.polish import Fits

__all__ = ["Fits", "Kernel", "LikelihoodTable", "compile_kernel"]
