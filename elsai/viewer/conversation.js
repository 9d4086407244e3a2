// Messages, as they stood at one event and as one request held them.

const PAGE = 40;
const isCurrent = (entry, seq) => entry.from <= seq && !(entry.to <= seq);

function blockNode(block) {
  if (typeof block.text === "string") {
    const citations = citationsNode(block);
    return citations ? el("div", {}, longText(block.text), citations) : longText(block.text);
  }
  if (typeof block.reasoning === "string") return labelled("reasoning", "reasoning", longText(block.reasoning || "(hidden)"));
  if (block.toolUse) {
    const { name, input, invalidInput } = block.toolUse;
    return labelled("call", name, longText(String(invalidInput ?? JSON.stringify(input)), "code"));
  }
  if (block.toolResult) {
    const failed = block.toolResult.status === "error";
    return labelled(failed ? "result failed" : "result", failed ? "error" : "result", block.toolResult.content.map(blockNode));
  }
  if (block.image && /^(png|jpe?g|gif|webp)$/.test(block.image.format)) {
    return el("img", { src: `data:image/${block.image.format};base64,${block.image.source.bytes}`, alt: "An image" });
  }
  const media = block.image ?? block.document;
  if (media) return labelled("", "attachment", `${media.name ?? ""} (${media.format})`);
  return serviceToolNode(block) ?? jsonText(block);
}

// `belowResults` gives what is to follow a message that has the results of calls.
function messageNode(entry, seq, belowResults = () => []) {
  const { role, content } = entry.message;
  const gone = entry.to <= seq;
  const isResult = content.some((block) => block.toolResult);
  const heading = el(
    "div",
    { class: "who" },
    isResult ? "tools" : (entry.by ?? role),
    entry.from && linkTo(entry.from),
    gone && el("span", { class: "badge warning" }, `${entry.fate} by `, linkTo(entry.to)),
  );
  const classes = ["message", isResult ? "tools" : role, gone && "gone", entry.from === seq && "new"];
  return el("article", { class: classes.filter(Boolean).join(" ") }, heading, el("div", {}, content.map(blockNode), isResult && belowResults()));
}

function messageList(entries, seq, count = PAGE) {
  const hidden = entries.length - count;
  const more = () => {
    const panel = byId("panel");
    const fromTheEnd = panel.scrollHeight - panel.scrollTop;
    list.replaceWith(messageList(entries, seq, count * 4));
    panel.scrollTop = panel.scrollHeight - fromTheEnd;
    panel.focus({ preventScroll: true });
  };
  const list = el(
    "div",
    {},
    hidden > 0 && el("button", { class: "more", onclick: more }, `Show earlier messages (${number(hidden)})`),
    entries.slice(-count).map((entry) => messageNode(entry, seq, () => changesInResults(view.log, entry))),
  );
  return list;
}

function drawConversation(panel, log, seq) {
  const entries = log.messages.filter((entry) => entry.from <= seq);
  const values = log.values.filter((entry) => isCurrent(entry, seq));
  fill(panel, {}, [
    entries.length ? messageList(entries, seq) : el("p", { class: "empty" }, "No messages yet."),
    values.length > 0 && el("h3", {}, "State"),
    values.map(({ key, value }) => el("div", { class: "block" }, el("b", {}, key), longText(JSON.stringify(value), "code"))),
  ]);
  panel.scrollTop = panel.scrollHeight;
}

function requestAt(log, seq) {
  const request = log.requests[seq];
  const messages = request.messages ?? log.messages.filter((entry) => isCurrent(entry, seq)).map((entry) => entry.message);
  return { system_prompt: log.shared[request.system], tools: log.shared[request.tools], messages };
}

function drawRequest(panel, log, seq) {
  const wasStopped = log.events[seq - 1].type === "BeforeModelCallEvent" && !log.requests[seq];
  if (wasStopped) return panel.append(el("p", { class: "empty" }, "This request was not sent: a hook stopped it."));
  while (seq > 0 && !log.requests[seq]) seq -= 1;
  if (!seq) return panel.append(el("p", { class: "empty" }, "No request has been sent yet."));
  const { model, held, choice } = log.requests[seq];
  const request = requestAt(log, seq);
  const asJson = () => body.replaceChildren(jsonText(request, 200000));
  const body = el(
    "div",
    {},
    request.system_prompt && [el("h3", {}, "System prompt"), longText(request.system_prompt)],
    request.tools.length > 0 && el("h3", {}, choice ? `Tools (choice: ${choice})` : "Tools"),
    request.tools.map((tool) =>
      el(
        "details",
        {},
        el("summary", {}, el("b", {}, tool.name), " ", tool.description),
        longText(tool.description),
        jsonText(tool.input_schema),
      ),
    ),
    el("h3", {}, `Messages (${number(request.messages.length)}${held ? `, of which the server held ${held}` : ""})`),
    messageList(request.messages.map((message) => ({ message })), seq),
  );
  const heading = ["Sent to ", el("b", {}, model), " at ", linkTo(seq), el("button", { id: "as-json", onclick: asJson }, "As JSON")];
  panel.append(el("p", { class: "lead" }, heading), body);
}
