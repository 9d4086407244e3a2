import { el, redraw } from "../../shared/dom.js";
import { statusBadge } from "../../shared/status.js";
import { get } from "../api.js";
import { keepFresh } from "../changes.js";
import { pageHeader, problemBox, table } from "../components.js";
import { address } from "../router.js";

/** @param {import("../router.js").Visit} visit */
export function show({ root, parameters, signal }) {
  const problem = problemBox();
  const list = el("div");
  root.append(el("div", { class: "page" }, pageHeader("Runs"), problem.node, list));
  /** @type {import("../components.js").Column<{session_id: string, status: string}>[]} */
  const columns = [
    {
      heading: "Log",
      class: "lead",
      cell: (log) =>
        el("a", { class: "row-link", href: address("log", { id: log.session_id }) }, log.session_id),
    },
    { heading: "Status", cell: (log) => statusBadge(log.status) },
  ];
  const load = async () => {
    const { logs } = await get("console/logs", parameters, signal);
    redraw(list, table({ label: "Logs", columns, rows: logs }));
  };
  keepFresh({ signal, load, when: () => true, onError: problem.show });
}
