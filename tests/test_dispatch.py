import contextvars
import logging

import pytest
import trio
import trio.testing
from kit import BAD, END, GOOD, TOOL, answers, entries, hangs, kinds, on, tasks

import tenterhook as th

ASK = {"title": "t", "description": "d"}


async def test_a_dispatch_is_a_checkpoint_with_or_without_handlers():
    async with th.open_runtime(plugins=[on(TOOL, answers(None))]) as runtime:
        for hook, event in [(TOOL, GOOD), ("agent_end", END)]:
            with trio.testing.assert_checkpoints():
                assert await runtime.dispatch(hook, event) == th.Outcome()


async def test_the_hosts_mistakes_raise():
    async with th.open_runtime(plugins=[on(TOOL, hangs)]) as runtime:
        with pytest.raises(th.HostError, match="did you mean 'before_tool_call'"):
            await runtime.dispatch("before_tool", GOOD)
        with pytest.raises(th.HostError, match=r"bad event.*toolName"):
            await runtime.dispatch(TOOL, {"params": {}})
        with pytest.raises(th.HostError, match=r"bad context.*runId"):
            await runtime.dispatch(TOOL, GOOD, {"runId": 1})
        with pytest.raises(th.HostError, match="gives a decision"):
            runtime.emit(TOOL, GOOD)


async def test_the_hosts_own_exception_comes_out_bare():
    with pytest.raises(KeyError):
        async with th.open_runtime(plugins=[on(TOOL, hangs)]):
            raise KeyError


async def test_event_and_context_fill_each_other():
    seen = []

    async def handler(event, ctx):
        seen.append((event.run_id, ctx.run_id))

    async with th.open_runtime(plugins=[on("agent_end", handler)]) as runtime:
        await runtime.dispatch("agent_end", END | {"runId": "a", "unknown": 1})
        await runtime.dispatch("agent_end", th.AgentEndEvent(messages=[], success=True), {"runId": "b"})
    assert seen == [("a", "a"), ("b", "b")]


async def test_observers_start_in_order_and_overlap(autojump_clock):
    started = []

    def observer(priority):
        async def handler(event):
            started.append(priority)
            await trio.sleep(1)

        return on("agent_end", handler, f"p{priority}", priority=priority)

    async with th.open_runtime(plugins=[observer(n) for n in (2, 9, 1, 5)]) as runtime:
        await runtime.dispatch("agent_end", END)
        assert trio.current_time() == 1
        runtime.emit("agent_end", END)
    assert started == [9, 5, 2, 1] * 2


async def test_thousands_of_chains_interleave(autojump_clock):
    async def handler(event):
        await trio.sleep(event.params["wait"])
        return {"params": event.params | {"seen": event.params["seen"] + 1}}

    async def call(wait):
        outcome = await runtime.dispatch(TOOL, {"toolName": "t", "params": {"wait": wait, "seen": 0}})
        assert (outcome.result.params, trio.current_time()) == ({"wait": wait, "seen": 2}, 2 * wait)

    plugins, config = (
        [on(TOOL, handler, id) for id in "ab"],
        entries(a={"concurrency": 3000}, b={"concurrency": 3000}),
    )
    async with th.open_runtime(plugins=plugins, config=config) as runtime, trio.open_nursery() as nursery:
        for number in range(3000):
            nursery.start_soon(call, number % 7)


async def test_the_tasks_of_a_rush_end_after_it(autojump_clock):
    async def handler(event):
        await trio.sleep(1)

    async with th.open_runtime(plugins=[on(TOOL, handler)]) as runtime:
        before = tasks()
        async with trio.open_nursery() as nursery:
            for _ in range(1000):
                nursery.start_soon(runtime.dispatch, TOOL, GOOD)
        assert tasks() - before >= 1000
        await trio.sleep(10)
        assert tasks() - before <= 128


async def test_a_busy_plugin_takes_calls_in_turn_within_their_budgets(autojump_clock):
    started, ended = [], {}

    async def handler(event):
        started.append(event.tool_name)
        await trio.sleep(2)

    async def call(name):
        ended[name] = (
            kinds(await runtime.dispatch(TOOL, {"toolName": name, "params": {}})),
            trio.current_time(),
        )

    plugin, config = on(TOOL, handler, timeout_ms=5000), entries(p={"concurrency": 1})
    async with th.open_runtime(plugins=[plugin], config=config) as runtime, trio.open_nursery() as nursery:
        for name in "abcd":
            nursery.start_soon(call, name)
            await trio.testing.wait_all_tasks_blocked()
    late = ([("p", "timeout")], 5)
    assert (started, ended) == (list("abc"), {"a": ([], 2), "b": ([], 4), "c": late, "d": late})


@pytest.mark.parametrize("kind", ["quick", "waits", "plain"])
async def test_each_call_has_a_copy_of_the_callers_context_variables(kind):
    variable, seen = contextvars.ContextVar("variable"), []

    def plain(event):
        seen.append(variable.get())
        variable.set("plugin")

    async def handler(event):
        if kind == "waits":
            await trio.sleep(0)
        plain(event)

    plugins = [on(TOOL, plain if kind == "plain" else handler, id) for id in "ab"]
    async with th.open_runtime(plugins=plugins) as runtime:
        variable.set("host")
        await runtime.dispatch(TOOL, GOOD)
        assert (seen, variable.get()) == (["host", "host"], "host")


@pytest.mark.parametrize("show_errors", [False, True])
async def test_an_exceptions_text_is_shown_only_on_request(show_errors, caplog):
    async def leaky(event):
        raise ValueError("s3cret")

    async with th.open_runtime(plugins=[on(TOOL, leaky)], show_errors=show_errors) as runtime:
        outcome = await runtime.dispatch(TOOL, BAD)
    for text in (repr(outcome), caplog.text):
        assert "ValueError" in text and "in leaky" in text and ("s3cret" in text) is show_errors
    assert outcome.result.block_reason == "plugin 'p' failed in before_tool_call (error)"


async def test_failures_do_not_flood_the_log(caplog):
    async with th.open_runtime(plugins=[on(TOOL, answers(7))]) as runtime:
        for _ in range(500):
            await runtime.dispatch(TOOL, BAD)
        handler = runtime.status().chains[TOOL][0]
    assert (handler.calls, handler.failures) == (500, {"invalid": 500})
    assert len(caplog.records) == 21 and "480 more failures" in caplog.text


async def test_audit_mode_records_and_enforces_nothing(caplog):
    caplog.set_level(logging.INFO)
    plugins = [on(TOOL, answers({"block": True, "blockReason": "s3cret"}), "a"), on(TOOL, answers(7), "b")]
    async with th.open_runtime(
        plugins=plugins, config=entries(a={"mode": "audit"}, b={"mode": "audit"})
    ) as rt:
        outcome = await rt.dispatch(TOOL, BAD)
    assert (outcome.allowed, outcome.result, kinds(outcome)) == (True, None, [("b", "invalid")])
    assert [(each.plugin, each.result.block) for each in outcome.audited] == [("a", True)]
    assert "plugin 'a' would have refused before_tool_call" in caplog.text and "s3cret" not in caplog.text


async def test_a_tracer_hears_every_start_end(autojump_clock):
    ended = []

    class Recorder:
        def start(self, hook, plugin):
            return lambda how: ended.append((plugin, how))

    plugins = [on(TOOL, answers(None), "a"), on(TOOL, hangs, "b")]
    async with th.open_runtime(plugins=plugins, tracer=Recorder()) as runtime:
        await runtime.dispatch(TOOL, BAD)
        with trio.move_on_after(1):
            await runtime.dispatch(TOOL, BAD)
    first = [("a", "ok"), ("b", "timeout"), (None, "refused")]
    assert ended == [*first, ("a", "ok"), ("b", "cancelled"), (None, "cancelled")]


async def test_a_fault_in_a_hosts_own_rule_reaches_the_caller():
    class Said(th.Result):
        text: str | None = None

    async def handler(event):
        await trio.sleep(0)
        return {"text": "x"}

    row = th.Hook("own", "modify", th.Event, result=Said, merge={"text": lambda a, b: 1 / 0})
    async with th.open_runtime(plugins=[on("own", handler)], hooks=[row]) as runtime:
        with pytest.raises(ZeroDivisionError):
            await runtime.dispatch("own", {})


def policy(evaluate, **options):
    return th.plugin("policy")(lambda api: api.register_trusted_tool_policy("rule", evaluate, **options))


def rewrites_to(command):
    return on(TOOL, answers({"params": {"command": command}}), "rewriter", priority=-1)


async def judge(*plugins):
    async with th.open_runtime(plugins=plugins) as runtime:
        return await runtime.dispatch(TOOL, {"toolName": "exec", "params": {"command": "ls"}})


@pytest.mark.parametrize(
    ("command", "second_look", "looks", "allowed"),
    [
        ("rm", True, ["ls", "rm"], False),
        ("cat", True, ["ls", "cat"], True),
        ("ls", True, ["ls"], True),
        ("rm", False, ["ls"], True),
    ],
)
async def test_a_policy_gets_a_second_look_at_changed_params(command, second_look, looks, allowed):
    seen = []

    async def evaluate(event):
        seen.append(event.params["command"])
        return {"allow": event.params["command"] != "rm"}

    outcome = await judge(rewrites_to(command), policy(evaluate, second_look=second_look))
    assert (seen, outcome.allowed) == (looks, allowed)
    assert (
        outcome.result.params == {"command": command}
        if allowed
        else outcome.result.block_reason == "blocked by rule"
    )


async def test_a_second_look_that_would_rewrite_again_blocks():
    outcome = await judge(policy(answers({"params": {"command": "safe"}})), rewrites_to("rm"))
    assert (outcome.allowed, outcome.decided_by, outcome.result.block) == (False, "policy", True)


async def test_an_approval_is_asked_about_the_final_params():
    heard = []

    async def asker(event):
        command = event.params["command"]
        request = ASK | {"title": command, "on_resolution": lambda how: heard.append((command, how))}
        return {"requireApproval": request}

    outcome = await judge(on(TOOL, asker), rewrites_to("rm"))
    assert (outcome.allowed, outcome.result.require_approval.title) == (False, "rm")
    assert (outcome.result.params, heard) == ({"command": "rm"}, [("ls", "cancelled")])


async def test_a_request_that_a_later_handler_blocks_is_cancelled():
    heard = []
    asker = on(TOOL, answers({"requireApproval": ASK | {"onResolution": heard.append}}))
    outcome = await judge(asker, on(TOOL, answers({"block": True}), "blocker"))
    assert (outcome.decided_by, heard) == ("blocker", ["cancelled"])


async def test_evaluators_are_attributed_and_only_a_block_vetoes():
    hook, revision = "skill_proposal_evaluate", {"id": "1", "revision": "1", "revisionSha256": "x"}
    file = {"path": "SKILL.md", "content": "", "encoding": "utf8", "sha256": "x", "sizeBytes": 0}
    event = {
        "proposal": revision | {"kind": "create"},
        "skill": {"name": "n", "skillKey": "k", "description": "d"},
        "candidate": {"skillMd": file, "files": [], "treeSha256": "x"},
        "reason": "manual",
    }
    plugins = [on(hook, answers(None), "a", registration_id="quiet"), on(hook, answers(7), "b")]
    for decision in ("pass", "block"):
        async with th.open_runtime(plugins=[*plugins, on(hook, answers({"decision": decision}), "c")]) as rt:
            outcome = await rt.dispatch(hook, event)
        said = [(each.evaluator_id, each.status) for each in outcome.result.outcomes]
        assert said == [("quiet", "skipped"), ("b", "error"), ("c", "completed")]
        assert (outcome.allowed, outcome.decided_by) == ((True, None) if decision == "pass" else (False, "c"))
