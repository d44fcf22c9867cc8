"""An experiment compiled to tables, which throw and fit batches of pseudoexperiments."""

from jaxsterile.kernel.fitter import Fits, Kernel
from jaxsterile.kernel.likelihood import LikelihoodTable
from jaxsterile.kernel.stream import stream_trials
from jaxsterile.kernel.tables import compile_kernel

__all__ = ["Fits", "Kernel", "LikelihoodTable", "compile_kernel", "stream_trials"]
