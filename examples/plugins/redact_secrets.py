"""Takes credentials out of tool results and outgoing messages."""

import re

import msgspec

import tenterhook as th


def word(*starts):
    """Match any of `starts` at the start of a word."""
    return "(?:" + "|".join(rf"{start}(?<!\w{start})" for start in starts) + ")"


# Where a pattern has a group, that part is kept, so that a reader can tell what was there. Each begins with
# plain characters, which `re` can skip ahead to. A leading `\b` or `(?i)` makes it many times slower.
PATTERNS = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    word("A[KS]IA") + r"[A-Z0-9]{16}\b",  # AWS
    word("gh[pousr]_", "github_pat_", "glpat-", "xox[abprs]-", "sk-", "sk_live_", "rk_live_", "AIza")
    + r"[\w-]{20,}",
    r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]+",  # JSON Web Tokens
    r"([Aa](?i:uthorization(?<!\wauthorization)[\"']?: *[\"']?(?:bearer|basic) +))[\w.~+/=-]+",
    r"(://[^\s:/@]*+:)[^\s/@]++(?=@)",  # The password in a URL
    r"((?:PASSWORD|SECRET|TOKEN|API_KEY|ACCESS_KEY|SECRET_KEY)=)(?:\"[^\"\n]*\"|'[^'\n]*'|\S+)",
    r'(":(?i:(?<=password":)|(?<=secret":)|(?<=token":)|(?<=apikey":)|(?<=api_key":)) *")(?:\\.|[^"\\])++',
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
