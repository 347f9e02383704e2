"""The agent's tools, which work on the files of one folder."""

import trio


class Workspace:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = trio.Path(folder)
        self.tools = {"list": self._list, "read": self._read, "write": self._write, "delete": self._delete}

    async def _list(self, params):
        return ", ".join(sorted(path.name for path in await self._folder.iterdir())) or "There are no files."

    async def _read(self, params):
        return await self._file(params).read_text(encoding="utf-8-sig")

    async def _write(self, params):
        await self._file(params).write_text(params.get("text", ""), encoding="utf-8")
        return f"Wrote {params['name']}."

    async def _delete(self, params):
        await self._file(params).unlink()
        return f"Deleted {params['name']}."

    def _file(self, params):
        path = self._folder / params["name"]
        if path.parent != self._folder or path.name == "..":
            raise ValueError("only files in the workspace can be used")
        return path
