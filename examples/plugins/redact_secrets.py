"""Takes credentials out of tool results and outgoing messages."""

import re

import msgspec

import tenterhook as th

# Where a pattern has a group, that part is kept, so that a reader can tell what was there.
PATTERNS = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk-|[sr]k_live_|AIza)[\w-]{20,}",
    r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]+",  # JSON Web Tokens
    r"(?i)(\bauthorization[\"']?: *[\"']?(?:bearer|basic) +)[\w.~+/=-]+",
    r"(://[^\s:/@]*+:)[^\s/@]++(?=@)",  # The password in a URL
    r"((?:PASSWORD|SECRET|TOKEN|API_KEY|ACCESS_KEY|SECRET_KEY)=)(?:\"[^\"\n]*\"|'[^'\n]*'|\S+)",
    r"(?i)((?:password|secret|token|api_?key)\": *\")(?:\\.|[^\"\\])++",
)
SECRET_FIELD = re.compile(r"(?i)(?:password|secret|token|api_?key)$")


class Settings(msgspec.Struct, frozen=True):
    patterns: tuple[str, ...] = ()
    replacement: str = "[redacted]"


@th.plugin("redact-secrets", config=Settings)
def redact_secrets(api):
    settings = api.plugin_config
    patterns = [re.compile(pattern) for pattern in (*PATTERNS, *settings.patterns)]

    def mask(match):
        return (
            match[1] or "" if match.re.pattern in PATTERNS and match.lastindex else ""
        ) + settings.replacement

    def redact(value, field=""):
        if isinstance(value, dict):
            return {key: redact(item, str(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [redact(item) for item in value]
        if isinstance(value, str) and value:
            if SECRET_FIELD.search(field):
                return settings.replacement
            for pattern in patterns:
                value = pattern.sub(mask, value)
        return value

    @api.on("tool_result_persist")
    async def in_results(event):
        message = redact(event.message)
        return {"message": message} if message != event.message else None

    @api.on("message_sending")
    async def in_messages(event):
        content = redact(event.content)
        return {"content": content} if content != event.content else None
