"""The soak's process plugin. A host refuses to import a file that a process runs, so this stands apart."""

import trio
from soak_plugins import awaiting, register

import tenterhook as th


@th.plugin("process")
def in_a_process(api):
    register(api, awaiting, trio.sleep)
