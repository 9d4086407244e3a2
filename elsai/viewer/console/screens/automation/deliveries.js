import { el } from "../../../shared/dom.js";
import { count } from "../../../shared/format.js";
import { badge } from "../../../shared/status.js";
import { post } from "../../api.js";
import { action, toast } from "../../components.js";
import { address } from "../../router.js";
import { details, when } from "./cells.js";

/**
 * @typedef {object} Delivery
 * @property {string} session_id
 * @property {string} subscriber
 * @property {string | null} agent
 * @property {"waiting" | "sending" | "failing" | "overdue" | "set_aside"} status
 * @property {number} seq
 * @property {string | null} since
 * @property {number} failures
 * @property {string | null} error
 * @property {string | null} next_try
 */

/** @type {Record<Delivery["status"], [string, import("../../../shared/status.js").Tone]>} */
const STATUSES = {
  waiting: ["Waiting", "plain"],
  sending: ["Sending", "info"],
  failing: ["Failing", "warn"],
  overdue: ["Overdue", "warn"],
  set_aside: ["Set aside", "bad"],
};
const NO_WORKER = "No running worker has this subscriber, or the workers are behind.";

/** @type {import("../automation.js").List<Delivery>} */
export const deliveries = {
  name: "deliveries",
  title: "Deliveries",
  about:
    "Events that a subscriber or a webhook has failed to take. After three days of tries, one is set aside.",
  empty: [
    "No delivery is failing",
    "Events that a durable subscriber or a webhook fails to take are listed here.",
  ],
  columns: (refresh) => [
    { heading: "Subscriber", class: "lead", cell: lead },
    { heading: "Status", cell: (each) => badge(...STATUSES[each.status]) },
    { heading: "Since", cell: (each) => each.since && when(each.since) },
    { heading: "Tries", class: "figure", cell: (each) => count(each.failures) },
    { heading: "Next try", cell: (each) => each.next_try && when(each.next_try) },
    { heading: "Action", class: "figure", cell: (each) => each.failures > 0 && retryButton(each, refresh) },
  ],
};

/** @param {Delivery} delivery */
function lead({ subscriber, agent, session_id: id, seq, status, error }) {
  return [
    el("a", { class: "row-link", href: address("log", { id, event: seq }) }, subscriber),
    error && el("p", { class: "failure small" }, error),
    status === "overdue" && el("p", { class: "small" }, NO_WORKER),
    details([agent, id, `event ${seq}`].filter(Boolean).join(" · ")),
  ];
}

/**
 * @param {Delivery} delivery
 * @param {() => Promise<void>} refresh
 */
function retryButton({ session_id: log, subscriber, agent }, refresh) {
  const retry = async () => {
    await post("console/retry", { log, subscriber, agent });
    toast("It is due now, with three more days of tries.");
    await refresh();
  };
  return action("Retry now", retry);
}
