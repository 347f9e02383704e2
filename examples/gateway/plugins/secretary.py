"""Counts a session's tool runs, and turns "remind me ..." into a note for its next turn."""

import tenterhook as th


@th.plugin("secretary")
def secretary(api):
    api.register_session_extension("toolRuns", "How many tools have run in this session")

    @api.on("after_tool_call")
    async def count(event, ctx):
        if event.error is None:
            await api.update_session_extension(ctx.session_key, "toolRuns", lambda runs: (runs or 0) + 1)

    @api.on("before_dispatch")
    async def remind(event):
        if event.content.startswith("remind me "):
            text = "Reminder: " + event.content.removeprefix("remind me ")
            receipt = await api.enqueue_next_turn_injection(session_key=event.session_key, text=text)
            answer = "I will, in your next turn." if receipt.enqueued else f"I can't: {receipt.reason}"
            return {"handled": True, "text": answer}
