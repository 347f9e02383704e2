"""Puts the operator's note before every prompt."""

import msgspec

import tenterhook as th


class Settings(msgspec.Struct, frozen=True):
    note: str


@th.plugin("prompt-note", config=Settings)
def prompt_note(api):
    @api.on("before_prompt_build")
    async def add_note(event):
        return {"prependContext": event.context.plugin_config.note}
