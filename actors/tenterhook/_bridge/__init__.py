"""The runtime on a thread of its own, for asyncio and blocking hosts."""
