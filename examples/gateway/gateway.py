"""A terminal chat with an agent whose every step passes the plugins. Usage: gateway.py [FOLDER]"""

import json
import sys
from pathlib import Path

import model
import trio
from workspace import Workspace

import tenterhook as th

SESSION = "agent:main:terminal"
COMMANDS = "Commands: /approve, /status, /stop, /new, /quit."


def show(who, text):
    """Print text that a model or a file supplied, without letting it command the terminal."""
    for line in str(text).splitlines():
        print(f"{who}>", "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), flush=True)


async def deliver(message):
    show("agent", message.text)


class Gateway:
    def __init__(self, runtime, folder):
        self.runtime = runtime
        self.tools = Workspace(folder / "workspace").tools
        self.transcript = folder / "transcript.jsonl"
        self.transcript.touch(mode=0o600)
        self.answering = trio.CancelScope()
        self.hung_up = trio.Event()

    async def listen(self, queue):
        """Read the terminal. A turn can be waiting for one of these commands, so they skip the queue."""
        # Unbuffered, so that a read still under way at Ctrl-C holds no lock when Python exits.
        with queue, open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as terminal:
            while line := await trio.to_thread.run_sync(terminal.readline, abandon_on_cancel=True):
                text = line.decode("utf-8-sig", errors="replace").strip()
                if text == "/quit":
                    break
                if text == "/stop":
                    self.answering.cancel()
                elif text.startswith("/approve"):
                    show("gateway", await self.approve(text))
                elif text:
                    await queue.send(text)
        self.hung_up.set()

    async def approve(self, text):
        if text == "/approve":
            pending = await self.runtime.approvals.pending()
            if len(pending) != 1:
                return f"{len(pending)} requests are waiting."
            text = f"/approve {pending[0].id} allow-once"
        # Whoever types at this terminal is its operator. On a real channel, check the sender first.
        return await self.runtime.approvals.command(text, sender="operator", authorized=True) or COMMANDS

    async def ask_operator(self, request):
        show("approval", request)
        show("approval", f"/approve allows it once. Or: /approve {request.id[:13]} always|deny")
        await self.hung_up.wait()
        return "deny"

    async def serve(self, queue):
        async for text in queue:
            await self.runtime.start_session(SESSION)
            if text == "/status":
                session = await self.runtime.sessions.get(SESSION)
                state = [
                    f"{each.plugin_id}.{each.namespace} = {each.value}" for each in session.plugin_extensions
                ]
                show("gateway", ", ".join(state) or "The plugins have stored nothing.")
            elif text == "/new":
                await self.runtime.transcript.reset(self.history(), {"sessionKey": SESSION}, reason="new")
                self.transcript.write_text("")
                show("gateway", "This is a new session.")
            elif text.startswith("/"):
                show("gateway", COMMANDS)
            else:
                with trio.CancelScope() as self.answering:
                    await self.answer(text)
                if self.answering.cancelled_caught:
                    show("gateway", "Stopped.")

    async def answer(self, text):
        message = {"channel": "terminal", "senderId": "operator", "sessionKey": SESSION, "body": text}
        inbound = await self.runtime.messages.receive(message, deliver)
        if inbound.handled:
            return
        async with self.runtime.turn(
            inbound.prompt,
            inbound.ctx,
            messages=self.history(),
            system_prompt="You look after a folder of files.",
            model="scripted",
            tools=self.tools,
            store=self.store,
        ) as turn:
            reply = await self.run_agent(turn, inbound) if turn.allowed else turn.reply
        if reply:
            await inbound.reply(reply)

    async def run_agent(self, turn, inbound):
        messages = [*turn.history, said("user", turn.prompt)]
        while True:
            async with turn.model_call() as request:
                answer = await model.complete(turn.system_prompt, messages, turn.tools)
                text, calls = answer["content"][0]["text"], answer["content"][1:]
                await request.report(text, message=answer)
            messages.append(answer)
            await turn.write(answer)
            if text and calls:
                await inbound.reply(text, kind="block")
            for call in calls:
                result = await turn.write(await self.run_tool(turn, call))
                messages.append(result or said("toolResult", "The result was withheld.", isError=True))
            if not calls:
                if (revision := await turn.finalize(text)) is None:
                    return text
                messages.append(said("user", revision))

    async def run_tool(self, turn, call):
        name, id = call["name"], call["id"]
        try:
            run = await turn.call_tool(
                name, call["arguments"], self.tools[name], tool_call_id=id, approver=self.ask_operator
            )
        except (OSError, ValueError) as error:
            text, failed = getattr(error, "strerror", None) or str(error), True
        else:
            show("tool", f"{name} ran" if run.ran else f"{name} was blocked by {run.decided_by}")
            text, failed = run.result if run.ran else run.reason, not run.ran
        return said("toolResult", text, toolCallId=id, toolName=name, isError=failed)

    def history(self):
        return [json.loads(line) for line in self.transcript.read_text().splitlines()]

    async def store(self, message):
        with self.transcript.open("a") as file:
            print(json.dumps(message), file=file)


def said(role, text, **more):
    return {"role": role, "content": [{"type": "text", "text": text}], **more}


async def main(folder):
    config = Path(__file__).with_name("tenterhook.json5")
    async with th.open_runtime(config=config, state=folder / "state.db") as runtime:
        gateway = Gateway(runtime, folder)
        show("gateway", f"{model.HELP} {COMMANDS}")
        sending, receiving = trio.open_memory_channel(100)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(gateway.listen, sending)
            nursery.start_soon(gateway.serve, receiving)


if __name__ == "__main__":
    try:
        trio.run(main, Path(sys.argv[1] if sys.argv[1:] else ".tenterhook/gateway"))
    except* KeyboardInterrupt:
        pass
