import { el, redraw } from "../../shared/dom.js";
import { get, post } from "../api.js";
import { keepFresh } from "../changes.js";
import { action, pageHeader, problemBox, table } from "../components.js";

/** @param {import("../router.js").Visit} visit */
export function show({ root, signal }) {
  const problem = problemBox();
  const list = el("div");
  root.append(el("div", { class: "page" }, pageHeader("Automation"), problem.node, list));
  /** @type {import("../components.js").Column<{session_id: string, subscriber: string, agent: string, error: string}>[]} */
  const columns = [
    {
      heading: "Delivery",
      class: "lead",
      cell: (each) => `${each.subscriber}, ${each.session_id}: ${each.error}`,
    },
    {
      heading: "Retry",
      cell: ({ session_id: log, subscriber, agent }) =>
        action("Retry now", () => post("console/retry", { log, subscriber, agent })),
    },
  ];
  const load = async () => {
    const { deliveries } = await get("console/deliveries", {}, signal);
    redraw(list, table({ label: "Deliveries", columns, rows: deliveries }));
  };
  keepFresh({ signal, load, topics: ["deliveries"], onError: problem.show });
}
