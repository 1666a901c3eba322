"""unittest catches a test's exceptions itself, and pytest reports one of them in each phase."""

from __future__ import annotations

import pytest
from _pytest.unittest import TestCaseFunction

from rte_pytest.interruption import Interrupted, Stall


def stall_of(item: pytest.Item, call: pytest.CallInfo[None], stall: Stall | None) -> Stall | None:
    """A rank that fails, and then blocks in ``tearDown``, is the cause and no bystander."""
    if not (isinstance(item, TestCaseFunction) and item._excinfo and call.excinfo):
        return stall
    later = item._excinfo
    item._excinfo = [each for each in later if not each.errisinstance(Interrupted)]
    if len(item._excinfo) < len(later) and not call.excinfo.errisinstance(Interrupted):
        return Stall("", "", is_bystander=False)
    return stall


def is_unexpected_success(item: pytest.Item, call: pytest.CallInfo[None]) -> bool:
    """pytest raises for it, though the test has not."""
    error = call.excinfo and call.excinfo.value
    is_outcome = isinstance(item, TestCaseFunction) and isinstance(error, pytest.fail.Exception)
    return is_outcome and str(error) == "Unexpected success"
