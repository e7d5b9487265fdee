// The three plots. Runs were recorded beforehand; only the MSE's own surface is computed here.

const GRID = 61;
const RINGS = 12;

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const isNoisy = (run) => run.key !== "gd" && !run.tried;
const boxOf = ({ xaxis, yaxis }) => [xaxis.range, yaxis.range];

function excessAt(coef) {
  const rises = times(scaling().root, minus(coef, scaling().target.coef));
  return dot(rises, rises);
}

const mseAt = (coef) => scaling().target.mse + excessAt(coef);

// `shown` turns a point of the box into the plot's own units, where an axis is logarithmic.
function trail(run, points, box, shown = (point) => point) {
  const last = points.findLastIndex((point) => isInside(point, box));
  const [inner, outer] = last < 0 ? [] : points.slice(last);
  const edge = outer && clipped(inner, outer, box)[1];
  if (edge) points = [...points.slice(0, last + 1), edge];
  const [dots, tip] = [run.key === "gd" ? 5 : 0, edge ? 0 : 12];
  const path = {
    ...xy(points.map(shown)),
    name: run.name,
    mode: "lines+markers",
    line: { color: run.colour + (isNoisy(run) ? "99" : ""), width: isNoisy(run) ? 1.2 : 2 },
    marker: {
      color: run.colour,
      symbol: run.symbol,
      size: points.map((_, index) => (index === points.length - 1 ? tip : dots)),
      opacity: 1,
      line: { width: 0.5, color: "white" },
    },
  };
  if (!edge) return [path];
  // The last point inside may be too near the edge to give the arrow a direction.
  const step = minus(outer, inner);
  const length = Math.hypot(...step.map((move, axis) => move / (box[axis][1] - box[axis][0])));
  // Nor may its tip be on the edge itself, where rounding could hide it.
  const arrow = [0.1, 1e-9].map((back) => minus(edge, step.map((move) => (back * move) / length)));
  return [path, wayOut(run, arrow.map(shown))];
}

// An arrowhead on the edge of the plot, at the second of two points.
function wayOut(run, points) {
  const size = [0, 17];
  return {
    ...xy(points),
    name: `${run.name} left the plot`,
    mode: "markers",
    marker: { color: run.colour, symbol: "arrow", angleref: "previous", size, opacity: 1 },
    cliponaxis: false,
    hoverinfo: "name",
    hoverlabel: { namelength: -1 },
  };
}

function lineOnData(run, heights, box) {
  const ends = clipped(...box[0].map((x, end) => [x, heights[end]]), box);
  if (ends) return { ...xy(ends), name: run.name, mode: "lines", line: { color: run.colour, width: 3 } };
  const x = between(box[0], 0.3 + 0.1 * data.solvers.findIndex(({ key }) => key === run.key));
  return wayOut(run, [[x, between(box[1], 0.5)], [x, clamp(heights[0], box[1])]]);
}

function rowsPanel(runs) {
  const { data: [rows, best], layout } = data.rows.figure;
  const lines = runs.map((run) => lineOnData(run, run.line[run.now], boxOf(layout)));
  if (!own.isShown()) return { layout, traces: [rows, ...lines, best] };
  const line = lineOnData(own.run(), own.heights(), boxOf(layout));
  if (!state.guess) return { layout, traces: [rows, ...lines, best, { ...line, opacity: 0.5 }] };
  const { feet, tops } = own.residuals();
  const residuals = {
    x: data.rows.across.flatMap((x) => [x, x, null]),
    y: feet.flatMap((foot, row) => [foot, tops[row], null]),
    name: "residuals",
    mode: "lines",
    line: { color: colour("own"), width: 1 },
    opacity: feet.length > 50 ? 0.35 : 0.9,
    hoverinfo: "skip",
  };
  return { layout, traces: [{ ...rows, y: tops }, residuals, ...lines, best, line] };
}

// Room for every bounded path, the first steps of one that diverges, and the reader's first point.
function landscapeBox(runs) {
  const least = boxOf(scaling().landscape.layout);
  const [x, y] = scaling().target.coef.map((_, axis) => {
    const near = [-0.5, 1.5].map((share) => between(least[axis], share));
    const values = runs.flatMap((run) => {
      const all = run.coef.map((coef) => coef[axis]);
      return run.verdict === "diverges" ? all.slice(0, 4).map((value) => clamp(value, near)) : all;
    });
    return widened(least[axis], [...values, times(scaling().fromRaw, own.start())[axis]]);
  });
  const highest = y ? 0 : Math.max(...x.map((end) => mseAt([end])));
  return [x, y ?? [-0.06, 1.06].map((share) => between([scaling().target.mse, highest], share))];
}

function surface(box) {
  const x = spaced(box[0], GRID);
  if (scaling().names.length === 1) return { x, y: x.map((value) => mseAt([value])) };
  const y = spaced(box[1], GRID);
  // Levels that are even in the root of the rise are evenly spaced rings.
  const z = y.map((second) => x.map((first) => Math.sqrt(excessAt([first, second]))));
  const top = Math.max(...z.flat());
  const customdata = z.map((row) => row.map((rise) => scaling().target.mse + rise * rise));
  // Each ring is painted over the last, so one faint shade deepens outwards on any background.
  const colorscale = [0, 1].map((end) => [end, "rgba(102, 127, 158, 0.05)"]);
  return { x, y, z, customdata, colorscale, contours: { start: top / RINGS, end: top, size: top / RINGS } };
}

function onLandscape(run, box) {
  const first = run.tried ? run.now : 0; // a search has no path, only its best point so far
  const points = run.coef.map(([x, y], step) => [x, y ?? run.mse[step]]).slice(first, run.now + 1);
  const [path, ...rest] = trail(run, points, box);
  if (isNoisy(run) && run.coef[0].length === 1) {
    // On a parabola, a line for each jump would fill the bowl.
    path.mode = "markers";
    path.marker.size = path.marker.size.map((size) => size || 5);
  }
  if (!run.tried) return [path, ...rest];
  const sofar = (values) => values.slice(0, Math.min(state.epoch, values.length));
  const marker = { color: run.colour, symbol: run.symbol, size: 6, opacity: 0.7 };
  return [{ x: sofar(run.tried.x), y: sofar(run.tried.y), name: run.name, mode: "markers", marker }, path];
}

function landscapePanel(runs) {
  const { data: [ground, lowest], layout } = structuredClone(scaling().landscape);
  const box = landscapeBox(runs);
  [layout.xaxis.range, layout.yaxis.range] = box;
  if (scaling().valley) {
    const { x, y } = xy(scaling().valley);
    const far = [-1e6, 1e6].map((share) => [between(x, share), between(y, share)]);
    Object.assign(lowest, xy(clipped(...far, box)));
  }
  const paths = runs.flatMap((run) => onLandscape(run, box));
  return { layout, traces: [{ ...ground, ...surface(box) }, ...paths, lowest] };
}

function curvesPanel(runs) {
  const layout = structuredClone(scaling().curves.layout);
  const bounded = runs.filter((run) => run.verdict !== "diverges");
  const highest = Math.max(0, ...bounded.flatMap((run) => run.excess));
  layout.yaxis.range[1] = Math.max(layout.yaxis.range[1], Math.log10(highest) + 0.3);
  const zero = scaling().epochZero; // above zero on a logarithmic axis
  const placed = (epoch, excess) => [zero ? Math.log10(epoch || zero) : epoch, Math.log10(excess)];
  const shown = ([x, y]) => [zero ? 10 ** x : x, 10 ** y];
  const traces = runs.flatMap((run) => {
    const steps = run.epoch.slice(0, run.now + 1).map((epoch, step) => [epoch, run.excess[step]]);
    if (run.tried) steps.push([Math.min(Math.floor(state.epoch), run.epoch.at(-1)), steps.at(-1)[1]]);
    // Gradient descent stands still until it has read every row.
    if (zero && run.key === "gd" && steps.length > 1) steps.splice(1, 0, [1, run.excess[0]]);
    const [path, ...rest] = trail(run, steps.map((step) => placed(...step)), boxOf(layout), shown);
    if (run.tried) path.line.shape = "hv";
    return [path, ...rest];
  });
  if (own.isShown() && state.guess) {
    const y = Array(2).fill(10 ** clamp(Math.log10(excessAt(own.coef())), layout.yaxis.range));
    const x = layout.xaxis.range.map((end) => shown([end, 0])[0]);
    traces.push({ x, y, name: own.run().name, mode: "lines", line: { color: colour("own"), dash: "dot" } });
  }
  return { layout, traces };
}

async function drawPanel(id, { layout, traces }) {
  const plot = element(id);
  // A zoom lasts until the axes change. Plotly would then still reset them to the first ones.
  const axes = JSON.stringify([layout.xaxis, layout.yaxis]);
  if (plot.dataset.axes !== axes) Plotly.purge(plot);
  const isNew = !plot.data;
  plot.dataset.axes = axes;
  await draw(plot, traces, { ...structuredClone(layout), showlegend: false, uirevision: axes });
  if (isNew) plot.on?.("plotly_afterplot", own.placeHandles);
}

async function drawPanels(runs) {
  // SGD's tangle goes behind the other runs, and the target in front of them.
  runs = runs.toSorted((a, b) => isNoisy(b) - isNoisy(a));
  await Promise.all([
    drawPanel("rows", rowsPanel(runs)),
    drawPanel("landscape", landscapePanel(runs)),
    drawPanel("curves", curvesPanel(runs)),
  ]);
  own.placeHandles();
}
