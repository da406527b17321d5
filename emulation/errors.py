"""The error for a lab that this machine cannot build or measure."""


class LabError(RuntimeError):
    """The lab has failed. The message names the cause and, where there is one, the cure."""
