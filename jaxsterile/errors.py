"""The errors that a user can put right. The command line prints them as one line."""


class JaxsterileError(Exception):
    """Base of every error that jaxsterile raises on purpose."""


class InputError(JaxsterileError, ValueError):
    """An argument, a data array or a file is not what it must be."""


class ConvergenceError(JaxsterileError, RuntimeError):
    """A computation did not converge, so there is no result to show."""


class DataUnavailableError(JaxsterileError, OSError):
    """A published data file is missing or damaged, and could not be downloaded."""
