// The five states, with the one that an event led to lit.

const PLACES = {
  Done: [52, 32],
  AwaitingModel: [200, 32],
  ExecutingTools: [366, 32],
  Trimming: [118, 120],
  Retrying: [282, 120],
};

function drawDiagram(edges, event, before) {
  const halfWidth = (phase) => phase.length * 3.4 + 12;
  const edge = ([from, to, name]) => {
    const [[x1, y1], [x2, y2]] = [PLACES[from], PLACES[to]];
    const [dx, dy] = [x2 - x1, y2 - y1];
    const length = Math.hypot(dx, dy);
    const aside = edges.some(([a, b]) => a === to && b === from) ? 5 / length : 0;
    const inset = (phase) => Math.min((halfWidth(phase) + 4) / Math.abs(dx), 19 / Math.abs(dy));
    const point = (part) => [x1 + dx * part + dy * aside, y1 + dy * part - dx * aside];
    const [start, end] = [point(inset(from)), point(1 - inset(to))];
    const turn = (Math.atan2(dy, dx) * 180) / Math.PI;
    return svg(
      "g",
      { class: from === before && to === event.phase ? "edge lit" : "edge", "data-edge": `${from} ${to}` },
      svg("title", {}, name),
      svg("path", { d: `M${start} L${end}` }),
      svg("polygon", { points: "1,0 -7,-3.5 -7,3.5", transform: `translate(${end}) rotate(${turn})` }),
    );
  };
  const node = ([phase, [x, y]]) =>
    svg(
      "g",
      { class: `state ${phase} ${phase === event.phase ? "lit" : ""}` },
      svg("rect", { x: x - halfWidth(phase), y: y - 14, width: 2 * halfWidth(phase), height: 28, rx: 14 }),
      svg("text", { x, y: y + 4 }, phase),
    );
  byId("diagram").replaceChildren(...edges.map(edge), ...Object.entries(PLACES).map(node));
}
