// Where the user is looking in a graph's frame. Values keep their names, so those carry a place from graph to graph.

const scrollerOf = (frame) => frame.contentDocument.getElementById("target");
const graphOf = (frame) => frame.contentWindow.__view__.target;
const nodesOf = (frame) => [...frame.contentDocument.querySelectorAll("[data-value]")];

/** How far a node's middle is from the frame's. */
function offsetOf(frame, node) {
  const { x, y, width, height } = node.getBoundingClientRect();
  return [x + (width - frame.clientWidth) / 2, y + (height - frame.clientHeight) / 2];
}

function scrollTo(frame, node, [left, top]) {
  const [x, y] = offsetOf(frame, node);
  scrollerOf(frame).scrollBy({ left: x - left, top: y - top, behavior: "instant" });
}

/** The zoom, and each node's offset, the nearest first. */
export function placeIn(frame) {
  const offsets = nodesOf(frame).map((node) => [node.dataset.value, offsetOf(frame, node)]);
  return { zoom: graphOf(frame)?.zoom ?? 1, offsets: offsets.sort(([, a], [, b]) => Math.hypot(...a) - Math.hypot(...b)) };
}

export function takePlace(frame, { zoom, offsets }) {
  const nodes = new Map(nodesOf(frame).map((node) => [node.dataset.value, node]));
  const [value, offset] = offsets.find(([name]) => nodes.has(name)) ?? [];
  if (!offset) return;
  const inView = (distance, length) => Math.max(-0.4 * length, Math.min(distance, 0.4 * length));
  graphOf(frame).zoom = zoom;
  scrollTo(frame, nodes.get(value), [inView(offset[0], frame.clientWidth), inView(offset[1], frame.clientHeight)]);
}

export function revealNode(frame, node) {
  for (const selected of frame.contentDocument.querySelectorAll("[data-change].select")) selected.classList.remove("select");
  node.classList.add("select");
  scrollTo(frame, node, [0, 0]);
  frame.scrollIntoView({ block: "nearest" });
}
