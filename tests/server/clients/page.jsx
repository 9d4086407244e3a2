// A chat page, on the manual's hook for the AI SDK or on AG-UI's client. The address says which, and names the session.
import { HttpAgent } from "@ag-ui/client";
import { useEffect, useReducer, useRef, useState } from "react";
import { createRoot } from "react-dom/client";
import { load, stop } from "./agent.js";
import { useAgent } from "./use-agent.jsx";

const { protocol, id } = Object.fromEntries(new URLSearchParams(location.search));
const url = "/api/agents/shop";

// So that a test can tell that the server has heard of a press. The first stands for the page's own start.
const plainFetch = window.fetch;
window.unanswered = 1;
const countDown = () => void setTimeout(() => window.unanswered--, 5);
window.fetch = (...request) => (window.unanswered++, plainFetch(...request).finally(countDown));

function Page({ lines, isBusy, error, press }) {
  const text = useRef();
  const file = useRef();
  const [presses, setPresses] = useState(0);
  useEffect(countDown, []);
  const button = (name, act) => (
    <button name={name} onClick={() => (setPresses((count) => count + 1), act().finally(() => setPresses((count) => count - 1)))}>
      {name}
    </button>
  );
  return (
    <main data-busy={isBusy || presses > 0} data-error={error ?? ""}>
      {lines.map((line, place) => (
        <p key={place} data-kind={line.kind} data-text={line.text}>
          {line.text}
          {line.kind === "user" && button("edit", () => press.edit(line.id, text.current.value))}
          {line.kind === "user" && button("regenerate", () => press.regenerate(line.id))}
          {line.question && button("approve", () => press.answer(line.question, true))}
          {line.question && button("deny", () => press.answer(line.question, false, text.current.value))}
        </p>
      ))}
      <input name="text" ref={text} />
      <input name="file" ref={file} type="file" />
      {button("send", () => press.send(text.current.value))}
      {button("attach", () => press.send(text.current.value, file.current.files))}
      {button("retry", () => press.regenerate())}
      {button("stop", press.stop)}
      {button("hang-up", press.hangUp)}
      {button("reconnect", press.reconnect)}
    </main>
  );
}

const callLine = (name, input, isClosed, question) => ({ kind: "call", text: `${name} ${input.order}${isClosed ? " closed" : ""}`, question });

function AiSdk({ messages }) {
  const chat = useAgent(url, id, {}, messages);
  const isBusy = ["submitted", "streaming"].includes(chat.status);
  const lines = chat.messages.flatMap(({ id, role, parts }) =>
    parts.flatMap((part, place) => {
      if (part.type === "text") return parts[place + 1]?.type === "data-discarded" || part.text.startsWith("[Image") ? [] : { id, kind: role, text: part.text };
      if (part.type === "data-queued" && part.data.waiting) return { kind: "notice", text: "Queued." };
      if (!part.type.startsWith("tool-")) return [];
      const isClosed = part.state.startsWith("output-") && part.output?.status !== "waiting";
      return callLine(part.type.slice(5), part.input, isClosed, part.state === "approval-requested" && part.approval.id);
    }),
  );
  const afterHangingUp = (act) => async (...given) => (await chat.stop(), act(...given));
  const replyTo = (messageId) => {
    const next = chat.messages[chat.messages.findIndex((message) => message.id === messageId) + 1];
    return messageId && next?.role === "assistant" ? next.id : messageId;
  };
  const press = {
    send: afterHangingUp((text, files) => chat.sendMessage({ text, files })),
    edit: afterHangingUp((messageId, text) => chat.sendMessage({ text, messageId })),
    regenerate: afterHangingUp((messageId) => chat.regenerate({ messageId: replyTo(messageId) })),
    answer: (id, approved, reason) => chat.addToolApprovalResponse({ id, approved, reason }),
    stop: async () => (await stop(url, id), isBusy || chat.setMessages(await load(url, id))),
    hangUp: chat.stop,
    reconnect: afterHangingUp(() => chat.resumeStream()),
  };
  return <Page {...{ lines, isBusy, press }} error={chat.error?.message} />;
}

async function loadThread() {
  const response = await fetch(`${url}/sessions/${id}`);
  const { messages = [], status } = await response.json();
  const thread = messages.map(({ id, role, content }) => {
    const { toolUse, toolResult } = content[0];
    if (toolResult) return { id, role: "tool", toolCallId: toolResult.toolUseId, content: toolResult.content[0].text };
    if (!toolUse) return { id, role, content: content.map((block) => block.text ?? "").join("\n") };
    return { id, role, toolCalls: [{ id, type: "function", function: { name: toolUse.name, arguments: JSON.stringify(toolUse.input) } }] };
  });
  return { agent: new HttpAgent({ url: `${url}/ag-ui`, threadId: id, initialMessages: thread }), isUnfinished: ["running", "paused", "sleeping"].includes(status) };
}

async function partFor(file) {
  const value = btoa(String.fromCharCode(...new Uint8Array(await file.arrayBuffer())));
  return { type: file.type.startsWith("image/") ? "image" : "document", source: { type: "data", value, mimeType: file.type }, metadata: { filename: file.name } };
}

function AgUi({ agent, isUnfinished }) {
  const [, redraw] = useReducer((count) => count + 1, 0);
  const [error, setError] = useState();
  const running = useRef();
  const hangUp = async () => agent.isRunning && (agent.abortRun(), await running.current);

  function run(answers = {}) {
    const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: id in answers ? "resolved" : "cancelled", payload: answers[id] }));
    const subscriber = { onMessagesChanged: () => redraw(), onRunErrorEvent: ({ event }) => setError(event.code === "abort" ? undefined : event.message) };
    setError();
    running.current = agent.runAgent(resume.length ? { resume } : {}, subscriber).catch((error) => setError(error.message)).finally(redraw);
    redraw();
    return running.current;
  }

  async function goBack(messageId, change) {
    await hangUp();
    const place = agent.messages.findLastIndex((message) => message.role === "user" && message.id === (messageId ?? message.id));
    agent.setMessages([...agent.messages.slice(0, place), { ...agent.messages[place], ...change }]);
    return run();
  }

  useEffect(() => void (isUnfinished && run()), []);
  const lines = agent.messages.flatMap(({ id, role, content, toolCalls }) => {
    if (id === "elsai-queued") return { kind: "notice", text: "Queued." };
    if (!toolCalls) return role === "tool" ? [] : { id, kind: role, text: (content.at?.(-1)?.text ?? content).split("\n").at(-1) };
    const [call] = toolCalls;
    const isClosed = agent.messages.some((message) => message.toolCallId === call.id && !message.content.includes('"waiting"'));
    const question = !isClosed && agent.pendingInterrupts.find((asked) => asked.toolCallId === call.id)?.id;
    return callLine(call.function.name, JSON.parse(call.function.arguments || "{}"), isClosed, question);
  });
  const press = {
    async send(text, files) {
      const content = files ? [await partFor(files[0]), { type: "text", text }] : text;
      await hangUp();
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
      return run();
    },
    edit: (messageId, content) => goBack(messageId, { content }),
    regenerate: async (messageId) => (await hangUp(), await stop(url, id), goBack(messageId)),
    answer: (id, approved, reason) => run({ [id]: { approved, reason } }),
    stop: async () => (agent.isRunning ? stop(url, id) : (await stop(url, id), run())),
    hangUp,
    reconnect: async () => (await hangUp(), run()),
  };
  return <Page {...{ lines, press, error }} isBusy={agent.isRunning} />;
}

const chat = protocol === "ai-sdk" ? <AiSdk messages={await load(url, id)} /> : <AgUi {...await loadThread()} />;
createRoot(document.querySelector("div")).render(chat);
