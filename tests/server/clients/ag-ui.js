// Drives a server with AG-UI's own client, which checks the order of events. Its argument is the server's URL.
import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { HttpAgent } from "@ag-ui/client";

const url = process.argv.at(-1);
const headers = { "x-user": "boss" };
const agent = new HttpAgent({ url: `${url}/agents/desk/ag-ui`, threadId: "one", headers });
const brief = (count) => agent.messages.slice(-count).map((message) => message.toolCalls?.[0].function.name ?? message.content);

// Gives the closing event, since a stream that is cut looks like one that succeeded.
async function run(text, options = {}, onText = () => {}) {
  if (text) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: text });
  let last;
  const onEvent = ({ event }) => {
    last = event;
    if (event.type === "TEXT_MESSAGE_CONTENT") setTimeout(onText, 20);
  };
  await agent.runAgent(options, { onEvent });
  return last;
}

assert.equal((await run("Hello there.")).outcome.type, "success");
assert.deepEqual(brief(9), ["Hello there.", "Hello there."]);

for (let times = 0; times < 2; times++) await run("call search"); // the model gives both calls one id
assert.deepEqual(brief(8), Array(2).fill(["call search", "search", '{"found":7}', "Done."]).flat());

for (const [prompt, payload, result] of [["call refund", true, "Done."], ["call refund", false, "The call was denied."], ["call clerk", true, "Approved."]]) {
  const [{ id, toolCallId }] = (await run(prompt)).outcome.interrupts;
  assert.equal(agent.messages.at(-1).toolCalls[0].id, toolCallId);
  const resume = [{ interruptId: id, status: "resolved", payload: { approved: payload } }];
  for (let times = 0; times < 2; times++) {
    assert.equal((await run(null, { resume })).outcome.type, "success");
    assert.deepEqual(brief(4), [prompt, "refund", result, "Done."]);
  }
}

await run("flaky");
assert.deepEqual(brief(2), ["flaky", "flaky"]);
assert.equal((await run("fail")).code, "error");

// It leaves in mid-reply, and reconnects by running again.
await run("story", {}, () => agent.abortRun());
assert.deepEqual(brief(2), ["story", "Once upon"]);
agent.abortController = new AbortController();
assert.equal((await run(null, {}, () => writeFileSync("go", ""))).outcome.type, "success");
assert.deepEqual(brief(2), ["story", "Once upon a time. The end."]);
await new Promise((resolve) => setTimeout(resolve, 100));
rmSync("go");

const stop = () => fetch(`${url}/agents/desk/sessions/one/cancel`, { method: "POST", headers });
assert.equal((await run("story", {}, stop)).outcome.type, "cancelled");
assert.deepEqual(brief(2), ["story", "Once upon"]);
console.log("All is well.");
