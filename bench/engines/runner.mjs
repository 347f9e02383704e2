// OpenClaw's own hook runner, and the line protocol of worker.py.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

// The package does not export its runner, and its file and export names change with each build.
const dist = process.env.OPENCLAW_DIST;
const file = readdirSync(dist)
  .filter((name) => /^hooks-.*\.mjs$/.test(name))
  .map((name) => join(dist, name))
  .find((path) => readFileSync(path, "utf8").includes("function createHookRunner("));
const exports = Object.values(await import(pathToFileURL(file)));
const exported = (name) => exports.find((value) => value.name === name);

const createHookRunner = exported("createHookRunner");
export const fireAndForget = exported("fireAndForgetBoundedHook");

// The failure policy that OpenClaw's gateway gives its runner.
const policies = { before_install: "fail-closed", before_tool_call: "fail-closed" };

/** The runner's method for one hook: `(event, ctx) => result`. */
export function runnerFor(hook, typedHooks, failsClosed = false) {
  const failurePolicyByHook = failsClosed ? { [hook]: "fail-closed" } : policies;
  const runner = createHookRunner({ plugins: [], typedHooks }, { failurePolicyByHook });
  return runner[`run_${hook}`.replace(/_(.)/g, (_, letter) => letter.toUpperCase())];
}

/** Open with the first line of input, then answer each `[command, ...arguments]` with one line. */
export async function serve(open) {
  let commands;
  for await (const line of createInterface({ input: process.stdin })) {
    const [name, ...rest] = JSON.parse(line);
    const answer = commands ? await commands[name](...rest) : void (commands = await open(...rest));
    console.log(JSON.stringify(answer ?? null));
  }
  process.exit();
}
