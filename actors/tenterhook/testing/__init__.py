"""Test a plugin from plain pytest.

with testing.Host(guard) as host:
    outcome = host.before_tool_call(tool_name="exec", params={"command": "rm x"})
assert not outcome.allowed
"""

from ._events import events
from ._host import Host

__all__ = ["Host", "events"]
