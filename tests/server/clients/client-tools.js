// Runs tools in the client, with the official clients. Its arguments are the AI SDK's package and the server's URL.
import assert from "node:assert/strict";
import { HttpAgent } from "@ag-ui/client";

const [version, url] = process.argv.slice(2);
const ai = await import(version);
const desk = `${url}/agents/desk`;
const headers = { "x-user": "ada" };

async function until(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 1000, `Gave up waiting for ${holds}`);
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
}

const get = async (path) => (await fetch(`${desk}/${path}`, { headers })).json();

// The AI SDK. Its page runs every tool at once, but for "paint", which waits for a click.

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
      id,
      state,
      transport: new ai.DefaultChatTransport({ api: `${desk}/ai-sdk`, headers }),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat) || ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
      onToolCall: ({ toolCall: { toolName, toolCallId } }) => {
        this.ran.push(toolName);
        if (toolName !== "paint") this.addToolOutput({ tool: toolName, toolCallId, output: { city: "Oslo" } });
      },
    });
    this.ran = [];
  }

  get parts() {
    return this.lastMessage.parts.filter((part) => part.type !== "step-start" && !part.type.startsWith("data-"));
  }

  get brief() {
    return [this.status, ...this.parts.map((part) => part.text ?? part.output?.city ?? part.output ?? part.errorText ?? part.state)];
  }

  click(output) {
    const { toolCallId } = this.parts.find((part) => part.state === "input-available");
    return this.addToolOutput({ tool: "paint", toolCallId, ...output });
  }

  approve() {
    const { approval } = this.parts.find((part) => part.state === "approval-requested");
    return this.addToolApprovalResponse({ id: approval.id, approved: true });
  }

  becomes(...brief) {
    return until(() => String(this.brief) === String(brief)).catch(() => assert.deepEqual(this.brief, brief, this.error));
  }
}

for (const tool of ["locate", "clerk"]) {
  const chat = new Chat(tool);
  await chat.sendMessage({ text: `call ${tool}` });
  await chat.becomes("ready", "Oslo", "Done.");
  await chat.resumeStream();
  assert.deepEqual([chat.ran.length, chat.brief], [1, ["ready", "Oslo", "Done."]]);
}

// After a reload, a call with no result is told again. An error is the call's result.
let chat = new Chat("reload");
await chat.sendMessage({ text: "call paint" });
chat = new Chat("reload", await get("ai-sdk/reload/messages"));
assert.deepEqual(chat.brief, ["ready", "input-available"]);
await chat.resumeStream();
assert.deepEqual(chat.ran, ["paint"]);
await chat.click({ state: "output-error", errorText: "No canvas." });
await chat.becomes("ready", "No canvas.", "Done.");

// It runs only once it is approved, and it holds back no approval beside it.
chat = new Chat("approved");
await chat.sendMessage({ text: "call erase" });
assert.deepEqual(chat.ran, []);
await chat.approve();
await chat.becomes("ready", "Approved.", "Oslo", "Done.");

chat = new Chat("beside");
await chat.sendMessage({ text: "call locate erase" });
await until(() => chat.status === "ready" && chat.parts.some((part) => part.output && part.providerExecuted));
await chat.approve();
await chat.becomes("ready", "Approved.", "Oslo", "Oslo", "Done.");
assert.deepEqual(chat.ran, ["locate", "erase"]);

// A message that is typed past two calls gives up on the one that has no result.
chat = new Chat("past");
await chat.sendMessage({ text: "call locate paint" });
await chat.becomes("ready", "Oslo", "input-available");
await chat.sendMessage({ text: "Hello." });
await chat.becomes("ready", "Hello.");
const [, reply] = await get("ai-sdk/past/messages");
assert.deepEqual(reply.parts.filter((part) => part.toolCallId).map((part) => part.state), ["output-available", "output-error"]);

// Another reply does not have the client act again.
chat = new Chat("again");
await chat.sendMessage({ text: "call locate" });
await chat.becomes("ready", "Oslo", "Done.");
await chat.regenerate();
await chat.becomes("ready", "Done.");
assert.deepEqual(chat.ran, ["locate"]);

// AG-UI

let agent;
const brief = () => agent.messages.map((message) => message.toolCalls?.[0].function.name ?? message.content);

async function run(...messages) {
  let ending;
  agent.addMessages(messages.map((message) => ({ id: crypto.randomUUID(), ...message })));
  const tools = [{ name: "declared", description: "Only the client has this.", parameters: {} }];
  await agent.runAgent({ tools }, { onRunFinishedEvent: (finished) => void (ending = finished) });
  return ending.pendingToolCallIds;
}

function begin(threadId, content) {
  agent = new HttpAgent({ url: `${desk}/ag-ui`, threadId, headers });
  return run({ role: "user", content });
}

const [locate, paint] = await begin("a", "call locate paint");
assert.deepEqual(await run(), [locate, paint]);
await run({ role: "tool", toolCallId: locate, content: "Oslo" });
await run({ role: "tool", toolCallId: paint, content: "", error: "No canvas." });
assert.deepEqual(brief(), ["call locate paint", "locate", "Oslo", "paint", "No canvas.", "Done."]);

await begin("b", "call paint");
await run({ role: "user", content: "Hello." });
assert.match(String(brief()), /^call paint,paint,The user has written.*,Done\.,Hello\.,Hello\.$/);

const [given] = await begin("c", "call locate");
await run({ role: "tool", toolCallId: given, content: "Oslo" }, { role: "user", content: "Hello." });
assert.deepEqual(brief(), ["call locate", "locate", "Oslo", "Done.", "Hello.", "Hello."]);

assert.deepEqual([await begin("d", "call declared"), brief()], [[], ["call declared", "Done."]]);
console.log("All is well.");
