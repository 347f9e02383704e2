"""The answer to a dispatch whose loop is blocked. All of this runs on another thread, and changes nothing."""

from collections.abc import Sequence
from copy import copy
from operator import length_hint

from msgspec.structs import replace

from tenterhook_protocol._merge import allows, is_final, refuse
from tenterhook_protocol._outcome import Failure, Outcome

from ._call import PENDING, Link
from ._chain import Broadcast, Chain, Dispatch
from ._watchdog import ADVICE

_DETAIL = f"no answer in time, because a plugin is blocking the runtime's thread; {ADVICE}"


def position(dispatch: Dispatch) -> object:
    """Return something that changes whenever `dispatch` gets further."""
    if isinstance(dispatch, Chain):
        return length_hint(dispatch.ahead), dispatch.second_round
    return len(dispatch.replies), len(dispatch.pending)  # type: ignore[attr-defined]


def give_up(dispatch: Dispatch, waited: float) -> tuple[float, Outcome]:
    """Return how much longer its handlers may take, and its outcome if none of them is heard from again.

    The loop has been blocked for `waited` seconds of this dispatch's time.
    """
    if isinstance(dispatch, Chain):
        return _give_up_chain(dispatch, waited)
    assert isinstance(dispatch, Broadcast)
    replies = dispatch.replies.copy()
    links = _applying(dispatch, dispatch.route.links)
    silent = [link for link in links if replies.get(link, PENDING) is PENDING]
    replies = {link: _timeout(link) if link in silent else replies[link] for link in links}
    patience = max((_time_left(dispatch, link, waited) for link in silent), default=0)
    return patience, replace(dispatch, replies=replies)._outcome()


def _give_up_chain(live: Chain, waited: float) -> tuple[float, Outcome]:
    # The loop may move on at any moment. Reading the position first, a reply is at worst taken as missing.
    ahead = length_hint(live.ahead)
    chain = copy(live)
    hook, links = chain.route.hook, chain.route.links
    taken = max(len(links) - ahead - 1, 0)
    if chain.result is not None and is_final(hook, chain.result):
        decider = chain.changer if chain.second_round else links[taken]
        return 0, chain._outcome(allows(hook, chain.result), decider.plugin if decider else None)

    # The link that was taken last may still be running.
    silent = [] if chain.second_round else list(links[taken:])
    if chain.changer is not None:
        silent += chain._overtaken(chain.changer)
    patience = 0.0
    for index, link in enumerate(_applying(chain, silent)):
        patience += link.budget if index else _time_left(chain, link, waited)
        chain.failures += (_timeout(link),)
        if link.closed and not link.audit:
            reason = f"plugin {link.plugin!r} failed in {hook.name} (timeout)"
            chain.result = refuse(hook, chain.result, reason)
            return patience, chain._outcome(False, link.plugin)
    return patience, chain._outcome(allows(hook, chain.result), None)


def _applying(dispatch: Dispatch, links: Sequence[Link]) -> list[Link]:
    event, ctx = dispatch.envelope.event, dispatch.envelope.ctx
    return [link for link in links if link.applies is None or link.applies(event, ctx)]


def _time_left(dispatch: Dispatch, link: Link, waited: float) -> float:
    for call in dispatch.pending:
        if call.link is link:
            return call.deadline - dispatch.site.now()
    return link.budget - waited


def _timeout(link: Link) -> Failure:
    return link.failure("timeout", _DETAIL)
