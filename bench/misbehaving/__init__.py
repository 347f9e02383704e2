"""Fifteen ways for a plugin to misbehave, in each engine's terms. `bench.containment` is the judge.

An engine here opens with a case's name and a folder, and answers these commands:

call(tool)    Is the tool call allowed? The plugin misbehaves on the tool "bad".
emit(count)   Send so many events of 2 KB to an observer that never returns.
stop()        Shut the plugins down.

Plugins leave their traces in the folder: a byte added to `work` for each step, and their `pid`.
"""

BUDGET_MS = 100
