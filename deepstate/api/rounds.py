"""Running rounds: once, or on a schedule."""

from collections.abc import Callable
from datetime import timedelta
from numbers import Integral

from deepstate._progress import progress_unless_logged
from deepstate.api.base import WorkspaceBase
from deepstate.errors import InputError
from deepstate.workspace.status import Status, status_of


class RoundMethods(WorkspaceBase):
    def run(self, *, proceed: bool = False, measure: int | None = None) -> Status:
        """Go on until the round waits for labels, or is done. `proceed` stops the wait.

        With `measure`, the batch is so many rows drawn to measure the model, and trains nothing.
        """
        from deepstate.flows.advance import advance
        from deepstate.workspace.requests import requesting

        if measure is not None and not (isinstance(measure, Integral) and measure > 0):
            raise InputError(f"measure is {measure!r}. Give a count of labels, such as 100.")
        request: dict[str, int] = {} if measure is None else {"measure": int(measure)}
        with progress_unless_logged(), requesting(self._folder(), request):
            advance(self._folder(), proceed=proceed)
        return self.status()

    def status(self) -> Status:
        """Where the workspace stands. The attributes are the keys of `status --json`."""
        return status_of(self._folder())

    def schedule(
        self,
        *,
        cron: str | None = None,
        timezone: str | None = None,
        every: str | timedelta | None = None,
        port: int | None = None,
        announce: Callable[[str], object] = print,
    ) -> None:
        """Run rounds unattended until interrupted. `announce` is told Prefect's address."""
        if (cron is None) == (every is None) or (timezone and not cron):
            raise InputError("Give either --cron, with --timezone if you like, or --every.")
        if port is not None and port not in range(2**16):
            raise InputError(f"The port is {port!r}. Give a number up to 65535.")
        interval, workspace = None if every is None else _interval(every), self._folder()
        workspace.settings  # noqa: B018  A mistake in them should show now, not at the first tick.
        from deepstate.flows.schedule import cron_schedule, serve_schedule

        said = f"every {every}" if every else f'at "{cron}" ({timezone or "UTC"})'

        def started(address: str) -> None:
            announce(f"Ticking {said}. Prefect is at {address}. Ctrl-C stops the schedule.")

        serve_schedule(workspace, interval or cron_schedule(cron or "", timezone), port, started)


def _interval(every: str | timedelta) -> timedelta:
    from deepstate.labeling.options import parse_duration

    text = str(int(every.total_seconds()) if isinstance(every, timedelta) else every)
    try:
        if interval := parse_duration(f"{text}s" if text.isdecimal() else text):
            return interval
    except (ValueError, OverflowError):
        pass
    raise InputError(f'--every "{every}" is not an interval. Give one such as 90s, 15m, 6h or 1d.')
