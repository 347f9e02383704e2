"""A scripted stand-in for a model. Replace `complete` with a call to a real one."""

import re
import uuid

HELP = "Try: list, read NAME, write NAME TEXT, delete NAME, or remind me TEXT."
REQUEST = re.compile(r"(?P<tool>list|read|write|delete)(?: +(?P<name>\S+)(?: +(?P<text>.*))?)?")


async def complete(system_prompt, messages, tools):
    """Return the assistant's next message: a tool call if the user asked for one, else words."""
    last = messages[-1]
    text = last["content"][0]["text"]
    if last["role"] == "toolResult":
        return _says(f"That failed: {text}" if last["isError"] else text)
    paragraphs = text.split("\n\n")
    words = [paragraph for paragraph in paragraphs if paragraph.startswith("Reminder: ")]
    for request in filter(None, map(REQUEST.fullmatch, paragraphs)):
        if request["tool"] in tools and (request["name"] or request["tool"] == "list"):
            arguments = {key: request[key] for key in ("name", "text") if request[key]}
            call = {
                "type": "toolCall",
                "id": uuid.uuid4().hex,
                "name": request["tool"],
                "arguments": arguments,
            }
            return _says("\n".join(words), call)
    return _says("\n".join(words) or HELP)


def _says(text, *calls):
    return {"role": "assistant", "content": [{"type": "text", "text": text}, *calls]}
