"""Three plugins whose handlers read their event and their context, and have opinions."""

import tenterhook as th


@th.plugin("editor")
def editor(api):
    @api.on("before_tool_call", priority=1)
    async def limit(event, ctx):
        return {"params": event.params | {"timeout": 60, "owner": ctx.session_key}}

    @api.on("message_sending", priority=1)
    async def sign(event, ctx):
        return {"content": f"{event.content}\n(sent on {ctx.channel_id})"}

    @api.on("before_model_resolve")
    async def queue(event, ctx):
        if event.prompt.startswith("Remember"):
            await api.enqueue_next_turn_injection(
                session_key=ctx.session_key, text=event.prompt, idempotency_key=ctx.run_id
            )

    reader(api)


@th.plugin("checker")
def checker(api):
    @api.on("before_tool_call")
    async def guard(event, ctx):
        return {"block": ctx.agent_id == "guest" or "timeout" not in event.params}

    @api.on("message_sending")
    async def screen(event, ctx):
        return {"cancel": ctx.channel_id == "public" and "salary" in event.content}

    @api.on("before_dispatch")
    async def ping(event, ctx):
        return {"handled": event.content.startswith("ping"), "text": f"pong on {ctx.channel_id}"}

    reader(api)


@th.plugin("counter")
def counter(api):
    sizes = {}

    @api.on("after_tool_call")
    async def tool(event, ctx):
        sizes[ctx.session_key] = len(event.params)

    @api.on("agent_end")
    async def turn(event, ctx):
        sizes[ctx.session_key] = len(event.messages)

    @api.on("message_sent")
    async def sent(event, ctx):
        sizes[ctx.channel_id] = len(event.content)


def reader(api):
    @api.on("before_prompt_build")
    async def note(event, ctx):
        return {"prependContext": f"{ctx.agent_id} has read {len(event.messages)} messages."}

    @api.on("skill_proposal_evaluate")
    async def review(event, ctx):
        return {"decision": "pass", "summary": f"{event.skill.name} suits {ctx.agent_id}."}
