// Drives runs that sleep and questions that expire, with the official clients. Its arguments are the AI SDK's package and the server's URL.
import assert from "node:assert/strict";
import { HttpAgent } from "@ag-ui/client";

const [version, url] = process.argv.slice(2);
const ai = await import(version);
const desk = `${url}/agents/desk`;
const headers = { "x-user": "boss" };

async function until(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 3000, `Gave up waiting for ${holds}`);
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
}

const session = async (id) => (await fetch(`${desk}/sessions/${id}`, { headers })).json();
const untilItEnds = (id) => until(async () => (await session(id)).status === "end_turn");

async function signal(id, name) {
  const operator = { authorization: "Bearer dummy-token", "content-type": "application/json" };
  const response = await fetch(`${desk}/sessions/desk/boss/${id}/signals/${name}`, { method: "POST", headers: operator, body: '{"value": "Here."}' });
  assert.equal(response.status, 202);
}

// The AI SDK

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
    const transport = new ai.DefaultChatTransport({ api: `${desk}/ai-sdk`, headers });
    super({ id, state, transport, sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses });
  }

  get parts() {
    return this.lastMessage.parts.filter((part) => part.type !== "step-start");
  }

  get brief() {
    return [this.status, ...this.parts.map((part) => part.text ?? part.output?.status ?? part.output ?? part.errorText ?? part.state ?? part.type)];
  }

  async answer(approved) {
    const { approval } = this.parts.find((part) => part.state === "approval-requested");
    await this.addToolApprovalResponse({ id: approval.id, approved });
  }

  becomes(...brief) {
    return until(() => String(this.brief) === String(brief)).catch(() => assert.deepEqual(this.brief, brief));
  }
}

// It sleeps, is reloaded, and is told the rest once one of its two waits has ended.
let chat = new Chat("a");
await chat.sendMessage({ text: "call track snoop" });
assert.deepEqual(chat.brief, ["ready", "waiting", "data-sleeping"]);
assert.equal(chat.parts[1].data.wakeAt, chat.parts[0].output.until);
const reloaded = new Chat("a", chat.messages.slice(0, 1));
await reloaded.resumeStream();
assert.deepEqual(reloaded.brief, chat.brief);
await signal("a", "SECRET-signal");
await chat.resumeStream();
assert.deepEqual([chat.messages.length, chat.brief], [2, ["ready", "Here.", "data-sleeping"]]);

// An approved call that sleeps does not have its approval sent over and over.
chat = new Chat("b");
await chat.sendMessage({ text: "call book" });
await chat.answer(true);
await chat.becomes("ready", "waiting", "data-sleeping");

// A call that sleeps does not hold back an approval beside it.
chat = new Chat("c");
await chat.sendMessage({ text: "call track refund" });
await chat.answer(true);
await until(() => chat.status === "ready" && chat.brief.includes("data-sleeping"));
assert.deepEqual(chat.brief.toSorted(), ["Done.", "data-sleeping", "ready", "waiting"]);

for (const approved of [true, false]) {
  chat = new Chat(`late-${approved}`);
  await chat.sendMessage({ text: "call hurry" });
  await untilItEnds(chat.id);
  await chat.answer(approved);
  if (approved) await until(() => chat.error?.message.includes("has expired"));
  else await chat.becomes("ready", "Nobody answered in time.", "Done.");
}

// AG-UI

let agent;
const results = () => agent.messages.filter((message) => message.role === "tool").map(({ content }) => (content.includes('"waiting"') ? "waiting" : content));

async function run(options = {}) {
  let ending;
  await agent.runAgent(options, { onRunFinishedEvent: (finished) => void (ending = finished) });
  return ending;
}

function begin(threadId, content) {
  agent = new HttpAgent({ url: `${desk}/ag-ui`, threadId, headers, initialMessages: [{ id: "m", role: "user", content }] });
  return run();
}

const asleep = await begin("d", "call track");
assert.deepEqual([asleep.outcome, asleep.pendingToolCallIds, results()], ["success", [], ["waiting"]]);
await run();
assert.deepEqual(results(), ["waiting"]);
await signal("d", "SECRET-signal");
await run();
assert.deepEqual([results(), agent.messages.at(-1).content], [["Here."], "Done."]);

const [question] = (await begin("e", "call track refund")).interrupts;
assert.ok(new Date(question.expiresAt) > new Date());
const resume = [{ interruptId: question.id, status: "resolved", payload: true }];
await run({ resume });
assert.deepEqual(results().toSorted(), ["Done.", "waiting"]);
await signal("e", "SECRET-signal");
await run({ resume });
assert.deepEqual(results().toSorted(), ["Done.", "Here."]);

const [expired] = (await begin("f", "call hurry")).interrupts;
await untilItEnds("f");
await run({ resume: [{ interruptId: expired.id, status: "cancelled" }] });
assert.deepEqual([results(), agent.messages.at(-1).content], [["Nobody answered in time."], "Done."]);
console.log("All is well.");
