// The page's plots, as SVG.

import { html, svg } from "./dom.js";
import { count, percent, share } from "./words.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [360, 240, 42, 344, 10, 200];
const QUARTERS = [0, 0.25, 0.5, 0.75, 1];
const x = (part) => LEFT + part * (RIGHT - LEFT);
const y = (part) => BOTTOM - part * (BOTTOM - TOP);
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });
const text = (at, down, anchor, words) =>
  svg("text", { x: at, y: down, "text-anchor": anchor }, words);

function frame(label, across, top, ...marks) {
  const grid = QUARTERS.map((part) => [
    line("grid", LEFT, y(part), RIGHT, y(part)),
    text(LEFT - 6, y(part) + 4, "end", share(part * top)),
  ]);
  const attributes = {
    class: "plot",
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    role: "img",
    "aria-label": label,
  };
  return svg("svg", attributes, grid, marks, text(x(0.5), HEIGHT - 4, "middle", across));
}

/** A round end for an axis, whose quarters are whole percentages. */
const ceiling = (shares) =>
  [0.04, 0.08, 0.2, 0.4, 0.6, 0.8].find((end) => end >= Math.max(...shares)) ?? 1;

/** A patient's risk over time. `spans` says each point's days in words. */
export function riskPlot(risks, spans) {
  const last = risks.length - 1;
  const top = ceiling([risks[last].probability]);
  const places = risks.map((risk) => [x(risk.days / risks[last].days), y(risk.probability / top)]);
  const said = risks.map((risk, i) => `${percent(risk.probability)} within ${spans[i]}`);
  const points = places.map(([cx, cy], i) =>
    svg("circle", { class: "live", cx, cy, r: i === last ? 5 : 3 }, svg("title", {}, said[i])),
  );
  // From the horizon back, each label that has room.
  const room = 6 * Math.max(...spans.map((each) => each.length)) + 14;
  const ticks = [text(WIDTH, BOTTOM + 18, "end", spans[last])];
  for (let i = last, taken = RIGHT; i--; ) {
    if (taken - places[i][0] < room) continue;
    taken = places[i][0];
    ticks.push(text(taken, BOTTOM + 18, "middle", spans[i]));
  }
  const marks = places.map(([at]) => line("tick", at, BOTTOM, at, BOTTOM + 4));
  const curve = svg("polyline", { class: "curve", points: [[x(0), y(0)], ...places].join(" ") });
  const label = `Risk over time: ${said.join("; ")}`;
  return frame(label, "Time from the as-of time", top, curve, points, marks, ticks);
}

/** A sparkline from zero, which always holds the threshold, so that a low risk looks low. */
export function trendPlot(points, threshold) {
  const [width, height, margin] = [120, 32, 3];
  const times = points.map(({ as_of: time }) => Date.parse(time));
  const span = times.at(-1) - times[0] || 1;
  const top = Math.max(threshold ?? 0, ...points.map(({ probability }) => probability)) || 1;
  const level = (risk) => height - margin - (risk / top) * (height - 2 * margin);
  const places = points.map(({ probability }, i) => [
    margin + ((times[i] - times[0]) / span) * (width - 2 * margin),
    level(probability),
  ]);
  const [cx, cy] = places.at(-1);
  return svg(
    "svg",
    { class: "plot spark", viewBox: `0 0 ${width} ${height}`, "aria-hidden": true },
    threshold !== null && line("ideal", 0, level(threshold), width, level(threshold)),
    svg("polyline", { class: "curve", points: places.join(" ") }),
    svg("circle", { class: "live", cx, cy, r: margin }),
  );
}

export function calibrationPlot(bins) {
  const top = ceiling(bins.flatMap((bin) => [bin.predicted, bin.interval[1]]));
  const said = bins.map(
    (b) => `${share(b.predicted)} predicted, ${share(b.observed)} observed, of ${count(b.records)}`,
  );
  const points = bins.map(({ predicted, observed, interval: [low, high] }, index) => [
    line("interval", x(predicted / top), y(low / top), x(predicted / top), y(high / top)),
    svg(
      "circle",
      { class: "live", cx: x(predicted / top), cy: y(observed / top), r: 4 },
      svg("title", {}, said[index]),
    ),
  ]);
  const ticks = QUARTERS.map((part) => text(x(part), BOTTOM + 16, "middle", share(part * top)));
  const ideal = line("ideal", x(0), y(0), x(1), y(1));
  return frame(`Calibration: ${said.join("; ")}`, "Predicted", top, ideal, points, ticks);
}

/** One end for several plots' axes, so that their bars can be compared. */
export const sharesCeiling = (plots) =>
  ceiling(plots.flatMap(({ training, live }) => [...training, ...live]));

export function sharesPlot(across, { labels, training, live }, top) {
  const slot = 1 / labels.length;
  const said = labels.map(
    (label, i) => `${label}: ${share(live[i])} now, ${share(training[i])} in training`,
  );
  const column = (kind, from, part) =>
    svg("rect", {
      class: kind,
      x: x(from),
      width: x(0.4 * slot) - LEFT,
      y: y(part / top),
      height: BOTTOM - y(part / top),
    });
  const every = Math.ceil((labels.length * (Math.max(...labels.map((l) => l.length)) + 1)) / 48);
  const pairs = labels.map((label, i) =>
    svg(
      "g",
      {},
      svg("title", {}, said[i]),
      column("training", (i + 0.1) * slot, training[i]),
      column("live", (i + 0.5) * slot, live[i]),
      i % every === 0 && text(x((i + 0.5) * slot), BOTTOM + 16, "middle", label),
    ),
  );
  return [frame(`${across}: ${said.join("; ")}`, across, top, pairs), legend()];
}

const legend = () =>
  html(
    "p",
    { class: "legend" },
    html("span", { class: "training" }, "Training"),
    html("span", { class: "live" }, "Recent patients"),
  );
