"""The leaves between which an overlay hides the routers from probes."""

Ends = tuple[str, str]

_REPLIES_TO_BELIEVE = 2
"""One could be a late answer to a probe with a longer TTL."""
_BELIEVED_S = 300.0


class Tunnels:
    """A tunnel is one hop, so the far leaf answers the probe that was meant for a spine."""

    def __init__(self) -> None:
        self._seen: dict[Ends, tuple[int, float]] = {}

    def on_far_reply(self, ends: Ends, now_s: float) -> None:
        self._seen[ends] = self._seen.get(ends, (0, 0.0))[0] + 1, now_s

    def on_plain_reply(self, ends: Ends) -> None:
        self._seen.pop(ends, None)

    def joins(self, ends: Ends, now_s: float) -> bool:
        replies, at_s = self._seen.get(ends, (0, 0.0))
        return replies >= _REPLIES_TO_BELIEVE and now_s - at_s < _BELIEVED_S

    def open(self, now_s: float) -> list[Ends]:
        return [ends for ends in self._seen if self.joins(ends, now_s)]
