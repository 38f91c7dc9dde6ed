"""The ways in which a call to Weir can fail."""

from .messages import Decision


class WeirError(Exception):
    """The reason why a call may not go on."""


class RefusedError(WeirError):
    """A limit refused the call. The decision says which, and when to try again."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return self.decision.detail


class UnavailableError(WeirError):
    """Weir gave no decision. A client that fails open allows the call instead."""

    def __str__(self) -> str:
        return f"Weir is unavailable: {super().__str__()}"


class InvalidError(WeirError):
    """The caller made a mistake, such as naming an unknown domain. This never fails open."""

    def __str__(self) -> str:
        return f"Weir rejected the call: {super().__str__()}"
