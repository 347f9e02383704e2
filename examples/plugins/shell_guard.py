"""Refuses shell commands that delete files.

It finds every program that a command line would start, so `cd build && sudo /bin/rm -r x` is refused and
`grep rm notes.txt` is not. It catches mistakes, and is no sandbox: a script can still delete files.
"""

import re
import shlex
from collections.abc import Iterator

import msgspec

import tenterhook as th


class Settings(msgspec.Struct, frozen=True):
    programs: frozenset[str] = frozenset({"rm", "shred", "unlink"})
    # What hosts call their shell tool. Letter case does not matter, so "bash" is "Bash" too.
    tools: tuple[str, ...] = ("exec", "exec_command", "*bash", "*shell", "shell_command", "run_*command")


@th.plugin("shell-guard", config=Settings)
def shell_guard(api):
    settings = api.plugin_config

    @api.on("before_tool_call", matcher=list(settings.tools), priority=100)
    async def refuse(event):
        command = event.params.get("command") or event.params.get("cmd") or ""
        script = shlex.join(map(str, command)) if isinstance(command, list) else command
        if not isinstance(script, str):
            return {"block": True, "blockReason": "a command must be a string or a list"}
        for program in programs_in(script):
            if program in settings.programs:
                return {"block": True, "blockReason": f"`{program}` is not allowed here"}


SHELLS = {"sh", "bash", "dash", "ksh", "zsh", "eval"}
# What may stand before the real program.
PREFIXES = {"sudo", "doas", "env", "exec", "command", "busybox", "nice", "nohup", "time", "timeout", "xargs"}
KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{"}

HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ ]*(['"]?)([A-Za-z_]\w*)\1(.*)((?s:.*?))(?:^\t*\2$|\Z)""", re.M)
WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|[^\s;&|()<>`'"\\])++"""
TOKEN = re.compile(rf"\#[^\n]*|\d*[<>]++&?[ ]*(?:{WORD})?|(?P<end>[;&|()`\n])|(?P<word>{WORD})", re.S)
SUBSTITUTION = re.compile(r"\$\(([^)]*)|`([^`]*)`?")


def programs_in(script: str) -> Iterator[str]:
    """Yield the name of each program that a shell script would start."""
    script = script.replace("\r\n", "\n").replace("\\\n", "")
    # A here-document may be fed to a shell. It is read apart, because its quotes need not pair up.
    for document in HERE_DOCUMENT.finditer(script):
        yield from programs_in(document[4])
    words: list[str] = []
    for token in TOKEN.finditer(HERE_DOCUMENT.sub(r"\3", script) + "\n"):
        if word := token["word"]:
            words.append(re.sub(r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*+)\"""", r"\1\2\3", word, flags=re.S))
            if not word.startswith("'"):
                for inner in SUBSTITUTION.finditer(word):
                    yield from programs_in(inner[1] or inner[2] or "")
        elif token["end"]:
            yield from programs_of(words)
            words = []


def programs_of(words: list[str]) -> Iterator[str]:
    """Yield the programs of one simple command."""
    expected = True
    previous = ""
    in_find = in_shell = False
    for word in words:
        name = word.rpartition("/")[2]
        if in_shell:
            yield from programs_in(word.replace('\\"', '"'))
        elif in_find and word == "-delete":
            yield "rm"
        elif in_find and word in ("-exec", "-execdir", "-ok"):
            expected, word = True, ""
        elif expected and not (word in KEYWORDS or re.match(r"-|\d|\w+=", word)):
            yield name
            in_find, in_shell = in_find or name == "find", name in SHELLS
            # In `sudo -u bob rm`, the word after an option may only be its value.
            expected = name in PREFIXES or previous.startswith("-")
        previous = word
