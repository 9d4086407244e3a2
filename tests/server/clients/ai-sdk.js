// Drives a server with the AI SDK's own chat engine. Its arguments are the package, the manual's example and the server's URL.
import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";

const [version, example, url] = process.argv.slice(2);
const ai = await import(version);
const source = example.replace('"ai"', JSON.stringify(import.meta.resolve(version)));
const { chatOptions, stop } = await import(`data:text/javascript,${encodeURIComponent(source)}`);
const headers = { "x-user": "boss" };
const STORY = "Once upon a time. The end.";

class Chat extends ai.AbstractChat {
  constructor(id, messages = []) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => (state.messages = [...state.messages, message]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
      snapshot: structuredClone,
    };
    super({
      ...chatOptions(`${url}/agents/desk`, id, headers),
      state,
      onToolCall: () => assert.fail("The client was asked to run a tool."),
      onFinish: (ending) => (this.ending = ending),
    });
  }

  get parts() {
    return (this.lastMessage?.parts ?? []).filter((part) => part.type !== "step-start");
  }

  get brief() {
    return this.parts.map((part) => part.text ?? `${part.type} ${part.state ?? ""}`.trim());
  }
}

async function until(holds) {
  for (let tries = 0; !holds(); tries++) {
    assert.ok(tries < 3000, `Gave up waiting for ${holds}`);
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
}

const chat = new Chat("one");
await chat.sendMessage({ text: "Hello there." });
assert.deepEqual([chat.status, chat.brief, chat.ending.finishReason], ["ready", ["Hello there."], "stop"]);

await chat.sendMessage({ text: "call search crash" });
assert.deepEqual(chat.brief, ["tool-search output-available", "tool-crash output-error", "Done."]);
assert.deepEqual([chat.parts[0].input, chat.parts[0].output], [{ order: 7 }, { found: 7 }]);

for (const [prompt, approved, state] of [["call refund", true, "available"], ["call refund", false, "denied"], ["call clerk", true, "available"]]) {
  await chat.sendMessage({ text: prompt });
  assert.deepEqual(chat.brief, ["tool-refund approval-requested"]);
  const count = chat.messages.length;
  await chat.addToolApprovalResponse({ id: chat.parts[0].approval.id, approved });
  await until(() => chat.status === "ready" && chat.parts.length === 2);
  assert.deepEqual([chat.brief, chat.messages.length], [[`tool-refund output-${state}`, "Done."], count]);
}

await chat.sendMessage({ text: "flaky" });
assert.deepEqual(chat.brief, ["A false start", "data-discarded", "flaky"]);
await chat.sendMessage({ text: "fail" });
assert.equal(chat.error.message, "The run stopped: error.");

// A reload in mid-reply, and a reconnect by the client that has half of it.
const cut = new Chat("two");
cut.sendMessage({ text: "story" });
await until(() => cut.brief[0] === "Once upon");
await cut.stop();
await until(() => cut.status === "ready");
const reloaded = new Chat("two", cut.messages.slice(0, 1));
const resumed = [reloaded.resumeStream(), cut.resumeStream()];
await until(() => reloaded.brief[0] === "Once upon" && cut.status === "streaming");
writeFileSync("go", "");
await Promise.all(resumed);
for (const each of [reloaded, cut]) assert.deepEqual([each.messages.length, each.brief, each.ending.finishReason], [2, [STORY], "stop"]);
await reloaded.resumeStream();
assert.equal(reloaded.messages.length, 2);
rmSync("go");

// The stop button.
const stopped = cut.sendMessage({ text: "story" });
await until(() => cut.brief[0] === "Once upon");
await stop(`${url}/agents/desk`, "two", headers);
await stopped;
assert.deepEqual([cut.status, cut.brief], ["ready", ["Once upon"]]);
await cut.sendMessage({ text: "Still here." });
assert.deepEqual(cut.brief, ["Still here."]);
console.log("All is well.");
