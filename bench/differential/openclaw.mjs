// Runs a scripted chain in OpenClaw's runner.

import { runnerFor, serve } from "../engines/runner.mjs";

await serve(() => ({
  async decide({ hook, event, steps, synchronous, failsClosed }, rewrites) {
    const calls = [];
    const typedHooks = steps.map((step) => ({
      pluginId: step.plugin,
      hookName: hook,
      priority: step.priority,
      timeoutMs: step.late ? 1 : 60_000,
      handler(seen) {
        calls.push([step.plugin, structuredClone(rewrites.map((field) => seen[field]))]);
        function answer() {
          if (step.fails) throw new Error("scripted");
          return step.result ?? undefined;
        }
        if (synchronous) return answer();
        if (step.late) return new Promise(() => {});
        return step.delayMs ? new Promise(setImmediate).then(answer) : answer();
      },
    }));
    try {
      return { calls, result: (await runnerFor(hook, typedHooks, failsClosed)(event, {})) ?? null };
    } catch (error) {
      if (!/^\[hooks\] .* failed: (Error: )?(scripted|timed out)/.test(error.message)) throw error;
      return { calls, result: null, failed: true };
    }
  },
}));
