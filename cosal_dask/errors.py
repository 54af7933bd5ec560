"""Errors that a user can act on."""


class CosalError(Exception):
    """A problem with the input, the settings or the machine. The command prints it and exits 1."""


class UsageError(CosalError):
    """Arguments that do not go together. The command prints it and exits 2."""


class ModelUnavailableError(CosalError):
    """The model is neither on this host nor within reach."""


class UndecodableError(CosalError):
    """A file is no picture that we can use, and will not be until it changes."""


class MissingDecoderError(UndecodableError):
    """The file may be sound, but reading it takes an extra."""
