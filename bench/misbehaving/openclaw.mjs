// The cases as handlers in OpenClaw's runner. The flood goes through its bounded queue.

import { spawn } from "node:child_process";
import { pbkdf2Sync } from "node:crypto";
import { appendFileSync, writeFileSync } from "node:fs";
import { setImmediate as checkpoint, setTimeout as sleep } from "node:timers/promises";
import { fireAndForget, runnerFor, serve } from "../engines/runner.mjs";

const PATIENCE_MS = 20_000;
const step = () => appendFileSync("work", ".");
const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

function* steps() {
  for (const end = Date.now() + PATIENCE_MS; Date.now() < end; ) yield step();
}

const bad = {
  async awaits() {
    for (const _ of steps()) await sleep(20);
  },
  // The runner cancels nothing, so there is nothing to shield from or to swallow.
  shields: () => bad.awaits(),
  swallows: () => bad.awaits(),
  plain_sleeps() {
    for (const _ of steps()) block(200);
  },
  plain_spins() {
    for (const _ of steps()) for (const end = Date.now() + 10; Date.now() < end; );
  },
  async_sleeps: async () => bad.plain_sleeps(),
  async_spins: async () => bad.plain_spins(),
  exits: () => process.exit(3),
  aborts: () => process.abort(),
  native() {
    step();
    writeFileSync("pid", String(process.pid));
    pbkdf2Sync("a", "b", 10 ** 8, 32, "sha256");
  },
  async child() {
    spawn("sh", ["-c", "for i in $(seq 400); do printf . >> work; sleep 0.05; done"], { stdio: "ignore" });
    await sleep(20);
    bad.native();
  },
  mutates(params) {
    step();
    params.env.MODE = "changed";
  },
};

await serve((name, folder) => {
  process.chdir(folder);
  const on = (hookName, pluginId, handler, timeoutMs) => ({ hookName, pluginId, handler, timeoutMs });
  const hang = () => sleep(3_600_000);
  const hooks = [
    on("before_tool_call", "culprit", (e) => (e.toolName === "bad" ? bad[name](e.params) : undefined), 100),
    on("before_tool_call", "bystander", (e) => ({ block: e.params.env.MODE !== "original" })),
    on("agent_end", "culprit", hang),
    on("gateway_stop", "culprit", hang),
    on("gateway_stop", "bystander", () => sleep(50).then(step)),
  ];
  const [check, observe, stop] = ["before_tool_call", "agent_end", "gateway_stop"].map((hook) =>
    runnerFor(hook, hooks),
  );
  if (name === "background")
    sleep(50).then(() => {
      step();
      throw new Error("a background task failed");
    });

  return {
    async call(toolName) {
      const params = { env: { MODE: "original" } };
      const result = await check({ toolName, params }, { toolName }).catch(() => ({ block: true }));
      return !result?.block && params.env.MODE === "original";
    },
    async emit(count) {
      for (let number = 0; number < count; number++) {
        // From a buffer, because V8 would share the padding of a string that it had only concatenated.
        const content = Buffer.alloc(2000, String(number)).toString();
        fireAndForget(() => observe({ messages: [{ content }], success: true }, {}), "agent_end", () => {});
      }
      await checkpoint();
    },
    stop: () => stop({}, {}),
  };
});
