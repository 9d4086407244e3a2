// Drives a server with the AI SDK's own chat engine. Its arguments are the package, the manual's example and the server's URL.
import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";

const [version, example, url] = process.argv.slice(2);
const ai = await import(version);
const source = example.replace('"ai"', JSON.stringify(import.meta.resolve(version)));
const { chatOptions, load, stop } = await import(`data:text/javascript,${encodeURIComponent(source)}`);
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

// An edit, a regenerate, and a message that is typed past an approval, which is then denied all the same.
const texts = async (id) => (await load(`${url}/agents/desk`, id, headers)).map((message) => message.parts.at(-1).text);
const edited = new Chat("three");
await edited.sendMessage({ text: "A" });
await edited.sendMessage({ text: "B", messageId: edited.messages[0].id });
await edited.regenerate();
assert.deepEqual([edited.brief, edited.messages.length, await texts("three")], [["B"], 2, ["B", "B"]]);
await edited.sendMessage({ text: "call refund" });
const [{ approval }] = edited.parts;
await edited.sendMessage({ text: "Wait." });
assert.deepEqual(edited.brief, ["data-queued", "Wait."]);
await edited.addToolApprovalResponse({ id: approval.id, approved: false });
await edited.sendMessage({ text: "C" });
assert.deepEqual([edited.brief, await texts("three")], [["C"], ["B", "B", "call refund", "Done.", "Wait.", "Wait.", "C", "C"]]);
await ai.validateUIMessages({ messages: await load(`${url}/agents/desk`, "three", headers) });
await ai.validateUIMessages({ messages: await load(`${url}/agents/desk`, "one", headers) });

// A reload in mid-reply, and a reconnect by the client that has half of it.
const cut = new Chat("two");
cut.sendMessage({ text: "story" });
await until(() => cut.brief[0] === "Once upon");
await cut.stop();
await until(() => cut.status === "ready");
const half = structuredClone(cut.messages);
const reloaded = new Chat("two", cut.messages.slice(0, 1));
const resumed = [reloaded.resumeStream(), cut.resumeStream()];
await until(() => reloaded.brief[0] === "Once upon" && cut.status === "streaming");
writeFileSync("go", "");
await Promise.all(resumed);
for (const each of [reloaded, cut]) assert.deepEqual([each.messages.length, each.brief, each.ending.finishReason], [2, [STORY], "stop"]);
const late = new Chat("two", half); // which comes back only after the run has ended
await late.resumeStream();
assert.deepEqual([late.messages.length, late.brief], [2, [STORY]]);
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
