"""A plugin blocks the thread of a started runtime, and is let go only once the host has had its answer."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from kit import END, GOOD, TOOL, answers, kinds, on
from test_bridge import ASK, recorder, until

import tenterhook as th


class Blocker:
    def __init__(self):
        self.began, self._released = threading.Event(), threading.Event()
        self.blocking = False

    def on(self, hook, **options):
        async def block(event):
            self.block()

        return on(hook, block, "blocker", **{"timeout_ms": 100, **options})

    def block(self):
        self.blocking = True
        self.began.set()
        self._released.wait(10)
        self.blocking = False

    def begin(self, runtime):
        """For ``on("before_reset")``."""
        runtime.emit("before_reset", {})
        assert self.began.wait(10)

    def release(self):
        assert self.blocking
        self._released.set()


@pytest.fixture
def blocker():
    return Blocker()


def test_a_guard_that_blocks_refuses_and_its_tool_never_runs(blocker):
    observer, seen = recorder("after_tool_call")
    ran = []

    async def main():
        async with th.start_runtime(plugins=[blocker.on(TOOL), observer]) as runtime:
            outcome = await runtime.dispatch(TOOL, GOOD)
            assert (outcome.allowed, outcome.result.block, outcome.decided_by) == (False, True, "blocker")
            assert kinds(outcome) == [("blocker", "timeout")]
            assert not await runtime.check_tool("t", {})
            run = await runtime.call_tool("t", {}, ran.append)
            assert (run.ran, run.reason) == (False, "plugin 'blocker' failed in before_tool_call (timeout)")
            assert (await runtime.dispatch("agent_end", END)).allowed
            assert runtime.status().plugins["blocker"].handlers[0].calls == 1
            blocker.release()
            assert await runtime.check_tool("t", {})
        assert [event.error for event in seen] == [run.reason]

    asyncio.run(main())
    assert ran == []


def test_a_skipped_blocker_keeps_earlier_rewrites_and_the_tool_runs_once(blocker):
    observer, seen = recorder("after_tool_call")
    plugins = [on(TOOL, answers({"params": {"safe": True}}), priority=1), blocker.on(TOOL, on_failure="skip")]
    ran = []
    with th.start_runtime(plugins=[*plugins, observer]) as runtime:
        run = runtime.call_tool("t", {"safe": False}, lambda params: ran.append(params) or "done")
        blocker.release()
    assert (run.result, kinds(run), ran) == ("done", [("blocker", "timeout")], [{"safe": True}])
    assert [(event.result, event.error) for event in seen] == [("done", None)]


def test_a_guard_behind_a_skipped_blocker_is_not_skipped_with_it(blocker):
    plugins = [blocker.on(TOOL, on_failure="skip"), on(TOOL, answers(None), "guard", timeout_ms=100)]
    with th.start_runtime(plugins=plugins) as runtime:
        run = runtime.call_tool("t", {}, pytest.fail)
        blocker.release()
    assert (run.decided_by, kinds(run)) == ("guard", [("blocker", "timeout"), ("guard", "timeout")])


def test_an_approval_is_not_skipped_with_a_blocker_and_its_plugin_hears(blocker):
    heard = []
    ask = {"requireApproval": {**ASK["requireApproval"], "onResolution": heard.append}}
    with th.start_runtime(plugins=[on(TOOL, answers(ask)), blocker.on(TOOL, on_failure="skip")]) as runtime:
        assert not runtime.call_tool("t", {}, pytest.fail).ran
        blocker.release()
        assert until(lambda: heard) == ["cancelled"]
        assert runtime.approvals.pending() == []


def test_a_handler_that_blocks_late_has_only_the_rest_of_its_budget(blocker):
    async def late(event):
        await trio.sleep(0.05)
        blocker.block()

    observers = [on("agent_end", answers(None), "quick"), on("agent_end", late, "late", timeout_ms=200)]
    with th.start_runtime(plugins=observers) as runtime:
        outcome = runtime.dispatch("agent_end", END)
        blocker.release()
    assert (outcome.allowed, kinds(outcome)) == (True, [("late", "timeout")])


def test_handlers_that_block_within_their_budgets_are_heard():
    async def slow(event):
        time.sleep(0.15)

    plugins = [on(TOOL, slow, f"p{n}", timeout_ms=500) for n in range(5)]
    with th.start_runtime(plugins=plugins) as runtime:
        outcome = runtime.dispatch(TOOL, GOOD)
    assert (outcome.allowed, outcome.failures) == (True, ())


def test_a_long_tool_is_not_cut_short_nor_run_again(blocker):
    observer, seen = recorder("after_tool_call")
    plugins = [on(TOOL, answers(ASK), timeout_ms=100), blocker.on("before_reset"), observer]
    ran = []

    def execute(params):
        blocker.begin(runtime)
        time.sleep(0.3)
        ran.append(params)
        return "done"

    with th.start_runtime(plugins=plugins) as runtime:
        run = runtime.call_tool("t", {}, execute, approver=lambda request: "allow-once")
        blocker.release()
    assert (run.ran, run.result, ran) == (True, "done", [{}])
    assert [event.result for event in seen] == ["done"]


def test_a_wait_for_approval_outlasts_the_block(blocker):
    plugins = [on(TOOL, answers(ASK), timeout_ms=100), blocker.on("before_reset")]
    with (
        th.start_runtime(plugins=plugins, limits=th.Limits(state=0.3)) as runtime,
        ThreadPoolExecutor() as pool,
    ):
        call = pool.submit(runtime.call_tool, "t", {}, lambda _: "done")
        (request,) = until(runtime.approvals.pending)
        blocker.begin(runtime)
        with pytest.raises(th.StateError, match="blocking"):
            runtime.approvals.pending()
        time.sleep(0.1)
        blocker.release()
        runtime.approvals.resolve(request.id, "allow-once")
        assert call.result(10).result == "done"


def test_a_short_block_costs_a_call_nothing(blocker):
    with th.start_runtime(plugins=[blocker.on("before_reset")]) as runtime:
        blocker.begin(runtime)
        threading.Timer(0.25, blocker.release).start()
        id = runtime.start_session("s")
        assert runtime.sessions.get("s").session_id == id


def test_a_turn_is_blocked_by_a_gate_that_blocks(blocker):
    observer, ends = recorder("agent_end")
    with th.start_runtime(plugins=[blocker.on("before_agent_run"), observer]) as runtime:
        with runtime.turn("hello", {"sessionKey": "s"}) as turn:
            assert (turn.allowed, turn.decided_by, turn.prompt) == (False, "blocker", "")
        blocker.release()
    assert [event.success for event in ends] == [False]


def test_a_turn_that_opened_without_the_loop_goes_on_with_it(blocker):
    observer, ends = recorder("agent_end")
    note = on("before_prompt_build", answers({"prependContext": "note"}), "note")
    plugins = [note, blocker.on("before_prompt_build"), on(TOOL, answers(ASK)), observer]
    stored = []
    with th.start_runtime(plugins=plugins) as runtime:
        opening = runtime.turn("hello", {"sessionKey": "s"}, store=stored.append)
        with opening as turn:
            assert (turn.prompt, kinds(turn)) == ("note\n\nhello", [("blocker", "timeout")])
            blocker.release()
            assert turn.call_tool("t", {}, lambda _: "done", approver=lambda _: "allow-once").ran
            turn.write({"role": "assistant", "content": "bye"})
    assert [message["role"] for message in stored] == ["user", "assistant"]
    assert [(event.success, len(event.messages)) for event in ends] == [(True, 2)]


@pytest.mark.parametrize("ctx", [{}, {"runId": "r"}])
def test_a_turn_that_opened_without_the_loop_keeps_its_run_context(blocker, ctx):
    seen = []

    @th.plugin("keeper")
    def keeper(api):
        @api.on("before_prompt_build", priority=1)
        async def keep(event, ctx):
            await api.set_run_context(ctx.run_id, "n", 1)

        @api.on(TOOL)
        async def look(event, ctx):
            seen.append(await api.get_run_context(ctx.run_id, "n"))
            seen.append(await api.set_run_context(ctx.run_id, "n", 2))

    with th.start_runtime(plugins=[keeper, blocker.on("before_prompt_build")]) as runtime:
        with runtime.turn("hello", ctx) as turn:
            blocker.release()
            turn.check_tool("t", {})
        runtime.check_tool("t", {}, {"runId": turn.ctx.run_id})
    assert seen == [1, True, 2, False]


def test_a_turn_that_is_open_finishes_without_the_loop(blocker):
    (inputs, asked), (outputs, said) = recorder("llm_input", "a"), recorder("llm_output", "b")
    calls, ended = recorder("model_call_ended", "c")
    quick = [on(hook, answers(None), hook, timeout_ms=100) for hook in (TOOL, "before_agent_finalize")]
    with th.start_runtime(plugins=[blocker.on("before_reset"), inputs, outputs, calls, *quick]) as runtime:
        with runtime.turn("hello") as turn:
            blocker.begin(runtime)
            for text in "one", "two":
                with turn.model_call() as call:
                    call.report(text)
            assert not turn.call_tool("t", {}, pytest.fail).ran
            assert turn.finalize() is None
            assert kinds(turn) == [("before_agent_finalize", "timeout")]
        blocker.release()
    assert (len(asked), [event.assistant_texts for event in said]) == (1, [["one", "two"]])
    assert [(event.call_id[-1], event.duration_ms < 10_000) for event in ended] == [("1", True), ("2", True)]


def test_cancelling_does_not_wait_for_the_loop(blocker):
    async def main():
        async with th.start_runtime(plugins=[blocker.on(TOOL, timeout_ms=60_000)]) as runtime:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(runtime.call_tool("t", {}, ran.append), 0.2)
            blocker.release()
            assert await runtime.check_tool("t", {})

    ran = []
    asyncio.run(main())
    assert ran == []


@pytest.mark.parametrize("limits", [{"emit_count": 10}, {"emit_bytes": 10_500}])
def test_emit_stays_bounded_and_counts_what_it_drops(blocker, limits):
    observer, seen = recorder("agent_end")
    plugins = [blocker.on("before_reset"), observer]
    with th.start_runtime(plugins=plugins, limits=th.Limits(**limits)) as runtime:
        blocker.begin(runtime)
        for _ in range(1000):
            runtime.emit("agent_end", {"messages": ["x" * 1000], "success": True})
        assert runtime._bridge._outbox._count["recorder"] == 10
        blocker.release()
    assert (len(seen), runtime.status().plugins["recorder"].dropped) == (10, 990)


def test_leaving_the_block_is_bounded_and_ends_the_calls_in_flight(blocker):
    async def main():
        plugins, limits = [blocker.on(TOOL, timeout_ms=60_000)], th.Limits(shutdown=0.2, grace=0.1)
        async with th.start_runtime(plugins=plugins, limits=limits) as runtime:
            call = asyncio.create_task(runtime.call_tool("t", {}, pytest.fail))
            await asyncio.to_thread(blocker.began.wait, 10)
        with pytest.raises(th.HostError, match="closed"):
            await call
        assert "blocking" in runtime.unfinished[0]
        blocker.release()

    asyncio.run(main())


def test_a_setup_that_blocks_fails_the_start(blocker):
    plugin, limits = th.plugin("p")(lambda api: blocker.block()), th.Limits(start=0.2, grace=0.1)
    with pytest.raises(th.LoadError, match="blocked"), th.start_runtime(plugins=[plugin], limits=limits):
        pytest.fail("it started")
    blocker.release()


def test_a_message_is_held_back_by_a_guard_that_blocks(blocker):
    with th.start_runtime(plugins=[blocker.on("message_sending")]) as runtime:
        delivery = runtime.messages.send("hello", pytest.fail, to="zoë")
        blocker.release()
    assert (delivery.status, delivery.decided_by) == ("suppressed", "blocker")


def test_a_door_that_began_without_the_loop_asks_the_plugins_once_it_is_back(blocker):
    observer, seen = recorder("after_compaction")

    def summarise(messages):
        blocker.release()
        return messages[:1]

    with th.start_runtime(plugins=[blocker.on("before_compaction"), observer]) as runtime:
        assert runtime.transcript.compact([{"n": 1}, {"n": 2}], summarise) == [{"n": 1}]
    assert len(seen) == 1


def test_each_tool_runs_at_most_once_when_the_loop_comes_back_just_at_the_deadline():
    async def stumble(event):
        time.sleep(event.params["seconds"])

    def call(n):
        params = {"n": n, "seconds": 0.06 + n * 0.004 if n < 16 else 0}
        return runtime.call_tool("t", params, lambda params: ran.append(n) or n).result

    ran, (observer, seen) = [], recorder("after_tool_call")
    plugins = [on(TOOL, stumble, timeout_ms=50, on_failure="skip"), observer]
    with th.start_runtime(plugins=plugins) as runtime, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(call, range(30))) == list(range(30))
    assert sorted(ran) == sorted(event.result for event in seen) == list(range(30))


def test_a_loop_that_is_only_busy_times_nobody_out():
    async def main():
        async with th.start_runtime(plugins=[on(TOOL, work, timeout_ms=500)]) as runtime:
            return await asyncio.gather(*[runtime.check_tool("t", {}) for _ in range(1000)])

    async def work(event):
        time.sleep(0.001)

    assert all(asyncio.run(main()))
