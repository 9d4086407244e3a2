// Line icons, each one path on a grid of 24.

import { svg } from "./dom.js";

const RING = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";

const PATHS = {
  runs: "M4 20V12M9.3 20V5M14.7 20V14M20 20V9",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  chat: "M4 5h16v11H10l-4 4v-4H4z",
  clock: `${RING}M12 7v5l3.5 2`,
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  search: "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
  filter: "M4 7h16M7 12h10M10 17h4",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 12.5l4.5 4.5L19 7",
  plus: "M12 5v14M5 12h14",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13 7l4 4",
  retry: "M19 9a7.5 7.5 0 1 0 .3 5M20 4v5h-5",
  rewind: "M9 5L4 10l5 5M4 10h11a4.5 4.5 0 0 1 0 9h-3",
  fork: "M7 3v18M7 15c0-5 10-2 10-8V4M14 7l3-3 3 3",
  play: "M7 5l12 7-12 7z",
  stop: "M6 6h12v12H6z",
  send: "M12 19V5M6 11l6-6 6 6",
  attach: "M17 8v8a5 5 0 0 1-10 0V6.5a3.3 3.3 0 0 1 6.6 0V16a1.6 1.6 0 0 1-3.2 0V8",
  like: "M4 11h4v9H4zM8 11l4-7c2 0 2.5 2 1.5 6H20l-2 10H8",
  dislike: "M4 13h4V4H4zM8 13l4 7c2 0 2.5-2 1.5-6H20L18 4H8",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  warning: "M12 4l9 16H3zM12 10v4M12 17v.1",
  left: "M15 5l-7 7 7 7",
  right: "M9 5l7 7-7 7",
  up: "M5 15l7-7 7 7",
  down: "M5 9l7 7 7-7",
  log: "M6 3h9l4 4v14H6zM9.5 12h6M9.5 16h6",
};

/** @typedef {keyof typeof PATHS} IconName */

/**
 * Give an icon. It is decoration, so whatever holds it needs words of its own.
 * @param {IconName} name
 */
export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] }),
  );
}
