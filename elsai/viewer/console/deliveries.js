// What durable subscribers have failed to get, the worst first.

function drawDeliveries(place, _, signal) {
  const [problem, refusal, list] = [problemNode(), problemNode(), el("div", { id: "list" }, loading())];
  place.append(el("div", { class: "sheet narrow" }, problem, refusal, list));

  const retry = (button, { session_id: log, subscriber, agent }) =>
    attempt(button, refusal, async () => {
      await call("console/retry", { body: { log, subscriber, agent } });
      await update();
    });
  const update = async () => {
    const { deliveries, more } = await get("console/deliveries", signal);
    redraw(
      list,
      deliveries.length ? deliveries.map((delivery) => deliveryRow(delivery, retry)) : el("p", { class: "empty" }, "No delivery is failing."),
      more && el("p", { class: "empty" }, "There are more. elsai deliveries lists and retries them all."),
    );
  };
  keepDoing(signal, 3, problem, update);
}

function deliveryRow(delivery, retry) {
  const { session_id: log, subscriber, agent, status, seq, event, since, tries, error, next_try: nextTry } = delivery;
  const time = (moment) => new Date(moment).toLocaleString();
  const facts = [
    since ? `Event ${seq}, ${event}, has waited since ${time(since)}.` : `Event ${seq} cannot be read.`,
    tries > 0 && `Failed tries: ${number(tries)}.`,
    status === "overdue" ? "No running worker has this subscriber, or the workers are behind." : nextTry && `The next is at ${time(nextTry)}.`,
  ];
  return el(
    "div",
    { class: "delivery" },
    el(
      "div",
      { class: "toolbar" },
      el("span", { class: `badge ${status === "set_aside" ? "error" : "warning"}` }, status.replace("_", " ")),
      el("b", {}, agent ? `${subscriber} of ${agent}` : subscriber),
      el("a", { class: "grow", href: logHash(log) }, log),
      tries > 0 && el("button", { onclick: ({ target }) => retry(target, delivery) }, "Retry now"),
    ),
    el("p", { class: "soft" }, facts.filter(Boolean).join(" ")),
    error && el("p", { class: "text" }, error),
  );
}
