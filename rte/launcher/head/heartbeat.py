"""The name by which the queue still imports `rte.launcher.pls.heartbeat`."""

from rte.launcher.pls.heartbeat import Heartbeat

__all__ = ["Heartbeat"]
