"""The client's end, and the answers that it is owed. Each request gets at most one."""

import secrets
from typing import Any

import trio

from ._peer import Id, Json, Peer, key

# Sets our requests to the client apart from the server's.
_OWN = "tenterhook:"


class Job:
    """Work for a request that is more than passing it on."""

    def __init__(self, request: Json) -> None:
        #: The one to answer, if any.
        self.request: Json | None = request
        #: Around the part that depends on both ends being there.
        self.scope = trio.CancelScope()


class Client:
    def __init__(self, peer: Peer, nursery: trio.Nursery) -> None:
        self._peer, self._nursery = peer, nursery
        self._settled = trio.lowlevel.ParkingLot()
        self.owed: dict[str, tuple[Id, Job | None]] = {}
        #: From the handshake. Later versions have none, and repeat them in each request.
        self.capabilities: Any = None

    async def answer(self, id: object, response: Json, job: Job | None = None) -> None:
        """Send `response` if an answer is still owed. Only its job can answer a request that has one."""
        if (owed := self.owed.get(key(id))) and owed[1] is job:
            self.forget(id)
            await self._peer.send(response if response.get("id") == owed[0] else {**response, "id": owed[0]})

    def answer_soon(self, id: Id, response: Json, job: Job | None = None) -> None:
        """Like `answer`, but the caller's cancellation can't lose it."""
        self._nursery.start_soon(self.answer, id, response, job)

    def forget(self, id: object) -> Job | None:
        """Owe nothing more for a request, and return its job."""
        self._settled.unpark_all()
        return self.owed.pop(key(id), (None, None))[1]

    async def wait_answered(self) -> None:
        while self.owed:
            await self._settled.park()

    async def ask_own(self, request: Json) -> Json:
        """Make a request of our own, and withdraw it if cancelled."""
        id = _OWN + secrets.token_urlsafe(16)
        try:
            return await self._peer.ask({**request, "id": id})
        except trio.Cancelled:
            notice = {"method": "notifications/cancelled", "params": {"requestId": id}}
            self._nursery.start_soon(self._peer.send, notice)
            raise

    def take_own(self, response: Json) -> bool:
        """Return whether `response` answers a request of ours, however late."""
        return self._peer.deliver(response) or key(response.get("id")).startswith(_OWN)
